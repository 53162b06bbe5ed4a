"""Which of the environment's proxies, if any, a server is reached through.

httpx would send a loopback request there too, and fails on any setting that it cannot parse,
even one that the request has no use for.
"""

import contextlib
import ipaddress
import socket
import urllib.request

import httpx


def proxy_for(url: httpx.URL) -> str | None:
    settings = urllib.request.getproxies()
    proxy = (settings.get(url.scheme) or settings.get("all") or "").strip()
    exemptions = settings.get("no", "").replace(",", " ").split()
    if not proxy or any(_exempts(entry, url) for entry in exemptions) or _is_loopback(url):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _exempts(entry: str, url: httpx.URL) -> bool:
    """An entry of no_proxy: a domain, an address or a network, perhaps as a URL or a pattern."""
    entry = entry.rpartition("://")[2].rstrip("/").lower()
    with contextlib.suppress(ValueError):
        network = ipaddress.ip_network(entry.strip("[]"), strict=False)
        return ipaddress.ip_address(url.host) in network
    host = url.raw_host.decode()
    port = url.port or {"http": 80, "https": 443}[url.scheme]
    spellings = host, f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    domain = "." + entry.lstrip("*.")
    return entry == "*" or any(f".{each}".endswith(domain) for each in spellings)


def _is_loopback(url: httpx.URL) -> bool:
    """Also by another name, such as this machine's own, or 0.0.0.0."""
    host = url.raw_host.decode()
    if f".{host}".rstrip(".").endswith(".localhost"):
        return True
    try:
        found = socket.getaddrinfo(host, None)
    except (OSError, UnicodeError):  # Behind a proxy, only the proxy may know the name.
        return False
    addresses = [ipaddress.ip_address(each[4][0]) for each in found]
    unmapped = (getattr(address, "ipv4_mapped", None) or address for address in addresses)
    return any(address.is_loopback or address.is_unspecified for address in unmapped)
