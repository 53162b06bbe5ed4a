"""The plug-in, built by the command against nvFuser's own headers, in a host that loads it.

CXXFLAGS reaches every build, so that a sanitizer can be switched on.
"""

import fcntl
import functools
import itertools
import json
import os
import shlex
import socketserver
import subprocess
import sys
import tempfile
import threading
import zipfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

HERE = Path(__file__).parent
# 12 MB, with both the Ampere and the Hopper scheduler.
WHEEL = "nvfuser-cu121-torch25==0.2.25.dev20250201"
SCHEDULER = "nvfuser/include/nvfuser/scheduler"


def made_once(folder, fill):
    """By the first of the test processes to need it."""
    folder.parent.mkdir(exist_ok=True)
    with Path(f"{folder}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(prefix=folder.name, dir=folder.parent) as scratch:
                (draft := Path(scratch, "draft")).mkdir()
                fill(draft)
                draft.rename(folder)
    return folder


def fetch_headers(site):
    download = [sys.executable, "-m", "pip", "download", "--no-deps", "--dest", site.parent]
    target = ["--python-version", "3.12", "--platform", "manylinux_2_28_x86_64"]
    subprocess.run([*download, *target, WHEEL], check=True)
    with zipfile.ZipFile(next(site.parent.glob("*.whl"))) as wheel:
        wheel.extractall(site, [name for name in wheel.namelist() if f"{SCHEDULER}/matmul" in name])


def build(site, folder):
    flags = f"-O0 -Wall -Wextra -Werror {os.environ.get('CXXFLAGS', '')}"
    guide = (HERE.parents[1] / "docs" / "nvfuser.md").read_text()
    script = guide.split("```sh\n")[1].split("```")[0]
    script += 'test -f "$NVFUSER_MATMUL_HEURISTIC_PLUGIN"'
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    modules = os.pathsep.join([str(site), *sys.path])
    settings = {"PATH": path, "PYTHONPATH": modules, "CXXFLAGS": flags}
    printed = subprocess.check_output(["sh", "-ec", script], cwd=folder, env=os.environ | settings)
    setting = f"NVFUSER_MATMUL_HEURISTIC_PLUGIN={folder / 'libgemmwise_nvfuser.so'}"
    assert shlex.split(printed.decode()) == ["export", setting]

    # The host has the old ABI, as that wheel does, and the plug-in has the compiler's own.
    host = ["c++", "-std=c++17", "-D_GLIBCXX_USE_CXX11_ABI=0", *shlex.split(flags), "-pthread"]
    host += [f"-I{site / SCHEDULER}", HERE / "host.cpp", "-ldl", "-o", folder / "host"]
    driver = ["c++", "-shared", "-fPIC", HERE / "driver.cpp", "-o", folder / "libcuda.so.1"]
    for command in (host, driver):
        subprocess.run(command, check=True)


@pytest.fixture(scope="session")
def nvfuser_site():
    """A folder like site-packages, with the wheel's matmul headers. It is kept in the venv."""
    return made_once(Path(sys.prefix, "share", WHEEL.replace("==", "-")), fetch_headers)


@pytest.fixture(scope="session")
def headers(nvfuser_site):
    return nvfuser_site / SCHEDULER


@pytest.fixture(scope="session")
def built(nvfuser_site, tmp_path_factory):
    """A folder with the plug-in, the host and the driver."""
    own = tmp_path_factory.getbasetemp()
    of_the_run = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    return made_once(of_the_run / "it's built", functools.partial(build, nvfuser_site))


class Host:
    def __init__(self, process, threads):
        self.process, self._threads = process, threads

    def configure(
        self, m=2048, n=1024, k=512, batch=1, layout=0, precision="TST", vectors=(8, 8, 8), arch=90
    ):
        """What the plug-in wrote, or None if it left every field alone."""
        instruction_m = 64 if arch == 90 else 16
        words = (m, n, k, batch, layout, precision, *vectors, instruction_m)
        print(*words, file=self.process.stdin, flush=True)
        lines = [self.process.stdout.readline() for _ in range(1 + self._threads)]
        before, after, *of_other_threads = map(json.loads, lines)
        assert all(other == after for other in of_other_threads)
        return None if after == before else after

    def finish(self):
        """Its stderr, after a clean exit."""
        _, stderr = self.process.communicate(timeout=60)
        assert self.process.returncode == 0, stderr
        return stderr


@pytest.fixture
def start_host(built):
    with ExitStack() as running:

        def start(url, gpu="h100", threads=1, stderr=subprocess.PIPE, library=None, **settings):
            usual = {"GEMMWISE_URL": url, "GEMMWISE_GPU": gpu, "LD_LIBRARY_PATH": str(built)}
            usual["GEMMWISE_NVFUSER_TIMEOUT_MS"] = "60000"  # For a busy machine.
            process = subprocess.Popen(
                [built / "host", library or built / "libgemmwise_nvfuser.so", str(threads)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
                env=usual | settings,
            )
            running.enter_context(process)
            running.callback(process.kill)
            return Host(process, threads)

        yield start


@pytest.fixture
def stand_in():
    """A server that keeps the `requests` it gets, and calls its `reply` with each socket."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            lines = itertools.takewhile(bytes.strip, self.rfile)
            server.requests.append(b"".join(lines).decode())
            with suppress(ConnectionError):
                server.reply(self.connection)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield server
        server.shutdown()
