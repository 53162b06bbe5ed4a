"""The client among proxies and redirects. Every server here is on the loopback interface."""

import importlib.util
import os
import socket
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gemmwise import Client, UnavailableError
from gemmwise.client.proxies import proxy_for

REMOTE = "http://gemm.corp.test:8000"
PROXY = "http://127.0.0.1:1"


@pytest.fixture(autouse=True)
def own_network(monkeypatch):
    """No proxy of the developer's applies, and no name is looked up outside."""
    for name in os.environ:
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    real = socket.getaddrinfo

    def lookup(host, port, family=0, type=0, proto=0, flags=0):
        host = "127.0.0.1" if host in ("localhost", "this-machine") else host
        return real(host, port, family, type, proto, flags | socket.AI_NUMERICHOST)

    monkeypatch.setattr(socket, "getaddrinfo", lookup)


@pytest.fixture
def serve():
    """Gives a server's URL, and the target and headers of each request that it gets."""

    def start(status=502, **headers):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                seen.append((self.path, self.headers))
                self.send_response_only(status)
                for name, text in headers.items():
                    self.send_header(name, text)
                self.end_headers()

        seen, server = [], servers.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}", seen

    with ExitStack() as servers:
        yield start


def ask(url):
    with Client(url, token="secret") as client, pytest.raises(UnavailableError) as raised:
        client.timings()
    return str(raised.value)


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "all_proxy"])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "this-machine"])
def test_a_loopback_request_and_its_token_pass_no_proxy(serve, monkeypatch, variable, host):
    (url, served), (proxy, proxied) = serve(), serve()
    monkeypatch.setenv(variable, proxy)
    assert "proxy" not in ask(url.replace("127.0.0.1", host))
    assert [headers["Authorization"] for _, headers in served] == ["Bearer secret"]
    assert proxied == []


@pytest.mark.parametrize(
    "host",
    ["127.9.9.9", "127.1", "0.0.0.0", "[::1]", "[::ffff:127.0.0.1]", "LOCALHOST.", "a.localhost"],
)
def test_every_spelling_of_loopback_counts(monkeypatch, host):
    monkeypatch.setenv("all_proxy", PROXY)
    assert proxy_for(httpx.URL(f"https://{host}:8000")) is None


def test_another_host_is_reached_through_the_proxy_which_a_failure_names(serve, monkeypatch):
    proxy, proxied = serve()
    monkeypatch.setenv("http_proxy", proxy.replace("http://", "user:password@"))
    assert ask(REMOTE).startswith(f"{REMOTE} through the proxy {proxy} answered 502")
    [(target, headers)] = proxied
    assert target.startswith(f"{REMOTE}/v1/") and "Proxy-Authorization" in headers


@pytest.mark.parametrize(
    ("url", "no_proxy", "is_direct"),
    [
        *((REMOTE, entry, True) for entry in ("corp.test", ".corp.test", "*.CORP.test", "x, *")),
        *((REMOTE, entry, True) for entry in ("[::1] gemm.corp.test:8000", REMOTE + "/")),
        *((REMOTE, entry, False) for entry in ("orp.test", "corp.test:80", "fe80::/10,[::1],,:")),
        ("http://192.0.2.7", "192.0.2.0/24", True),
        ("http://192.0.2.7", "192.0.2.7:80", True),
        ("http://192.0.2.7", "192.0.3.0/24,::/0", False),
        ("http://[2001:db8::7]:8000", "2001:db8::/32", True),
        ("http://[2001:db8::7]:8000", "[2001:db8::7]:8000", True),
    ],
)
def test_no_proxy_as_people_write_it(monkeypatch, url, no_proxy, is_direct):
    monkeypatch.setenv("http_proxy", PROXY)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(httpx.URL(url)) == (None if is_direct else PROXY)


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text("[]:/*.,%@ 01aé", max_size=12))
def test_no_text_in_no_proxy_raises(monkeypatch, text):
    monkeypatch.setenv("http_proxy", PROXY)
    monkeypatch.setenv("no_proxy", text)
    assert proxy_for(httpx.URL(REMOTE)) in (None, PROXY)


@pytest.mark.parametrize(
    "setting", ["socks5://u:password@127.0.0.1:1", "socks://u:password@127.0.0.1:1", "http://[:x"]
)
def test_an_unusable_proxy_matters_only_where_it_would_be_used(url, monkeypatch, setting):
    monkeypatch.setenv("all_proxy", setting)
    monkeypatch.setenv("no_proxy", "[::1],fe80::/10")
    with Client(url) as client:
        assert client.timings().total == 0
    message = ask(REMOTE)
    assert "proxy" in message and "password" not in message
    if setting.startswith("socks5") and not importlib.util.find_spec("socksio"):
        assert "install socksio, or add gemm.corp.test to no_proxy" in message


def test_a_redirect_gives_its_target_and_is_not_followed(serve):
    target, reached = serve()
    url, _ = serve(308, Location=target.replace("//", "//user:password@") + "/gemmwise/v1/timings")
    assert f"answered 308, redirecting to {target}/gemmwise/v1/timings;" in ask(url)
    url, _ = serve(302, Location="/login?next=1")
    assert f"redirecting to {url}/login?next=1;" in ask(url)
    assert reached == []
