import gc
import subprocess
import sys
from collections import namedtuple
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemmwise.native import Deferred, Fused, Records, exp, log, packed, where_needed


class Shared(NamedTuple):
    scale: float
    flag: float


class Columns(NamedTuple):
    x: np.ndarray
    y: np.ndarray


def everything(s, c):
    mixed = np.where((c.x > c.y) | (s.flag > 0) & (c.y != 0), c.x / (1 + np.square(c.y)), -1.5)
    return [
        np.sqrt(np.maximum(mixed, 0)) * s.scale + c.y,
        np.ceil(c.x / 3) - np.floor(np.minimum(c.y, s.scale)),
        (c.x <= c.y) * (1 - (c.x == 0)) + (c.x >= 2) * 0.5 + (c.y < 0) * 0.25,
        np.where(s.flag, s.scale, 7),
        np.rint(c.x / 4) + c.y / 0.5,
        log(1 + np.square(c.x)) + log(1 + np.square(s.scale)) - exp(-c.y) * exp(s.scale),
        2.0,
    ]


@pytest.fixture(scope="module")
def compiled():
    fused = Fused(everything, [Shared], [Columns])
    assert fused.loop.compile()
    return fused


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(count=st.integers(0, 40), seed=st.integers(0, 99), flag=st.booleans())
def test_machine_code_gives_numpys_very_bits(compiled, count, seed, flag):
    rng = np.random.default_rng(seed)
    columns = np.where(rng.random((3, count)) < 0.3, 2, 0) + rng.normal(0, 9, (3, count)).round(
        seed % 9
    )
    shared = (rng.normal(), flag)
    assert np.array_equal(compiled(shared, columns), compiled.in_numpy(shared, columns))


def test_work_that_is_skipped_leaves_the_same_bits():
    def sparse(s, c):
        root, ratio = where_needed(
            c.x > 0, lambda: (np.sqrt(np.square(c.y) + s.scale), c.x / 3), (-1, c.y)
        )
        # What the skipped work shares with later steps must be worked out again.
        return [root, ratio + np.square(c.y) + s.scale]

    fused = Fused(sparse, [Shared], [Columns])
    assert fused.loop.compile()
    x, y = columns = np.array([[0] * 20 + [1, 0, 2] * 5 + [3] * 16 + [0] * 17, range(68)], float)
    expected = [np.where(x, np.sqrt(y * y + 2), -1), np.where(x, x / 3, y) + y * y + 2]
    for way in (fused, fused.in_numpy):
        assert np.array_equal(way((2, 0), columns), expected)


def test_logarithms_and_exponentials_have_ten_digits():
    powers = np.random.default_rng(0).uniform(-600, 600, 1000)
    for scaled in (powers, powers / 1000):
        assert exp(scaled) == pytest.approx(np.exp(scaled), rel=1e-10, abs=0)
        assert log(np.exp(scaled)) == pytest.approx(scaled, rel=0, abs=1e-10)
    assert exp(0.0) == 1 and log(1.0) == 0 and 0 < exp(-1e9) < 1e-300


def test_a_number_gets_the_same_logarithm_and_exponential_as_in_an_array():
    powers = np.random.default_rng(0).uniform(-30, 30, 1000)
    powers = np.array([*powers, *np.arange(-9.5, 10) * np.log(2), 0, -1e9, 1e9, np.inf])
    for function, values in ((exp, powers), (log, exp(powers))):
        assert list(map(function, values.tolist())) == function(values).tolist()


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_a_deferred_call_is_read_as_its_outputs_would_be(compiled, dtype):
    first = Fused(lambda s, c: [c.x > s.scale, c.y / 3], [Shared], [Columns], dtype=dtype)
    columns = np.arange(60).reshape(2, 30).astype(dtype)
    deferred = Deferred(first, packed((9, 0)), columns, Records(np.empty((0, 0))))
    expected = compiled((2, 1), np.array([columns[0] > 9, np.arange(30, 60) / 3]))
    for _ in range(30):  # The last ones are compiled.
        assert np.array_equal(compiled((2, 1), deferred), expected)
        assert deferred.outputs(np.array([3, 12])).tolist() == [[0, 1], [11, 14]]


def test_any_array_layout_is_read_rightly(compiled):
    columns = np.arange(80).reshape(2, 40)
    frozen = columns.astype(float)
    frozen.flags.writeable = False
    for view in (columns, frozen, frozen[:, ::2], np.asfortranarray(frozen)):
        assert np.array_equal(compiled((2, 0), view), compiled.in_numpy((2, 0), view))


def test_too_few_columns_are_refused_rather_than_overrun(compiled):
    with pytest.raises(ValueError, match="got 1 columns"):
        compiled((2, 0), np.ones((1, 40)))


Wide = namedtuple("Wide", "a b c d e f g h i j k")


@pytest.mark.parametrize("count", [1, 8, 29])
def test_records_are_read_by_index(count):
    rng = np.random.default_rng(count)
    table, columns = rng.normal(size=(13, 50)), rng.integers(0, 50, (2, count)).astype(float)
    fused = Fused(
        lambda s, c, at: [field * s.scale for group in at(c.y) for field in group],
        *([Shared], [Columns], [Wide, Columns]),
    )
    assert fused.loop.compile()
    for way in (fused, fused.in_numpy):
        found = way(packed((3, 0)), columns, Records(table))
        assert np.array_equal(found, 3 * table[:, columns[1].astype(int)])
    for shared, records in ((packed((3,)), table), ((3, 0), table[:8])):
        with pytest.raises(ValueError, match="other fields"):
            fused(shared, columns, Records(records))


def test_numpy_stops_being_used_after_some_calls():
    runs = []
    fused = Fused(lambda s, c: runs.append(1) or [c.x + s.scale], [Shared], [Columns])
    results = [fused((1, 0), np.ones((2, 9))) for _ in range(100)]
    assert 2 < len(runs) < 50 and (np.array(results) == 2).all()


@pytest.mark.parametrize(
    "function",
    [
        lambda s, c: [np.log(c.x)],
        lambda s, c: [np.clip(c.x, 0, 1)],
        lambda s, c: [c.x if s.flag else c.y],
        lambda s, c: [np.add(c.x, 1, out=c.y)],
    ],
)
def test_what_could_differ_from_numpy_is_refused(function):
    with pytest.raises(TypeError, match="fused"):
        Fused(function, [Shared], [Columns]).loop.compile()


ANSWERS = """
import sys
if sys.argv[1] == "numpy":
    sys.modules["llvmlite"] = None
import gemmwise
from tests.benchmarks.kernels.compiling import GPUS, recommendations
for gpu in map(gemmwise.find_gpu, GPUS):
    for problem, config in recommendations(gpu, 30, seed=0):
        print(gemmwise.rank(problem, gpu), config)
print("llvmlite.binding" in sys.modules)
"""


def test_the_model_answers_alike_with_and_without_llvmlite():
    numpy, native = (
        subprocess.run(
            [sys.executable, "-c", ANSWERS, way], capture_output=True, text=True, check=True
        ).stdout.splitlines()
        for way in ("numpy", "native")
    )
    assert (numpy.pop(), native.pop()) == ("False", "True")
    assert numpy == native and len(native) == 180


def test_collecting_a_compiled_function_does_no_harm(compiled):
    for _ in range(5):
        assert Fused(everything, [Shared], [Columns]).loop.compile()
        gc.collect()
    assert np.array_equal(
        compiled((1, 0), np.ones((2, 9))), compiled.in_numpy((1, 0), np.ones((2, 9)))
    )


FORKING = """
import os, signal, threading, time
from gemmwise.native.machine import Loop, function
started = threading.Event()
def slow_source():
    started.set()
    time.sleep(0.3)
    return function("ret i64 0")
threading.Thread(target=Loop(slow_source).compile).start()
started.wait()
if not os.fork():
    signal.alarm(20)
    print(Loop(slow_source).compile(), flush=True)
    os._exit(0)
os.wait()
"""


def test_a_process_forked_while_a_thread_compiles_can_compile():
    child = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True)
    assert child.stdout == "True\n"
