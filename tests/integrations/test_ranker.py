"""What the plug-ins share, where their own tests do not reach."""

import subprocess
import sys

FORK_DURING_A_QUESTION = """
import os, signal, socket, threading
import gemmwise
from gemmwise.integrations.ranker import Ranker

silent = socket.create_server(("127.0.0.1", 0))
source = Ranker("triton", url=f"127.0.0.1:{silent.getsockname()[1]}", timeout_s=0.5)
ask = lambda: source.rank(gemmwise.Problem(64, 64, 64), gemmwise.find_gpu("h100"), count=1)
threading.Thread(target=ask, daemon=True).start()
connection = silent.accept()
if os.fork() == 0:
    signal.alarm(60)
    print(len(ask().configs), flush=True)
    os._exit(0)
os.wait()
"""


def test_a_child_forked_during_a_question_still_gets_answers():
    ran = subprocess.run([sys.executable, "-c", FORK_DURING_A_QUESTION], capture_output=True)
    assert ran.stdout == b"1\n", ran.stderr
