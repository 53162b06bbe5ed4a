import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.benchmarks.support.server_process import child_environment

PROGRAM = """
from tests.benchmarks.support.databases import ScratchPostgres
cluster = ScratchPostgres(durable=False)
print(cluster.port, cluster._folder, flush=True)
input()
"""


@pytest.mark.usefixtures("postgres")
def test_a_cluster_is_cleaned_up_even_if_its_owner_is_killed():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    meant_for_another = child_environment() | {"PGDATA": "elsewhere", "PGPORT": "not a port"}
    with subprocess.Popen([sys.executable, "-c", PROGRAM], env=meant_for_another, **pipes) as owner:
        port, folder = owner.stdout.readline().strip().split(" ", 1)
        socket.create_connection(("127.0.0.1", port)).close()
        owner.kill()
    deadline = time.monotonic() + 300
    while Path(folder).exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
