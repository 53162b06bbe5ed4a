"""What `enable` refuses, before it touches torch."""

import subprocess
import sys

import pytest

import gemmwise


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"top_k": 0}, "top_k"),
        ({"mode": "fast"}, "mode"),
        ({"timeout_s": float("inf")}, "timeout_s"),
        ({"method": "stopwatch"}, "method"),
        ({"report": True}, "url"),
        ({"report": True, "mode": "pin", "url": "127.0.0.1:1"}, "report"),
        ({"table": "table.json", "revision": "abc"}, "revision"),
        ({"table": "table.json"}, "table"),
    ],
)
def test_a_bad_argument_is_named(options, field, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gemmwise.write_table(gemmwise.pin_table([(64, 64, 64)], "h100"), "table.json")
    with pytest.raises(gemmwise.InputError) as raised:
        gemmwise.inductor.enable(**options)
    assert raised.value.field == field


def test_without_torch_it_only_warns():
    program = "import sys, gemmwise; sys.modules['torch'] = None; gemmwise.inductor.enable()"
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.returncode == 0
    assert ran.stderr.count("Gemmwise: cannot steer Inductor") == 1
