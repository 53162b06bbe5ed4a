import pytest

from gemmwise.hardware.gpus import find_gpu
from gemmwise.model import check_timings, estimate
from gemmwise.model.physics.problem_terms import terms_of
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.problem import Problem
from gemmwise.types.timing import Conditions, Timing, TimingBatch

PROBLEM = Problem(16, 4096, 4096)
CONFIG = Config("tiled", 16, 64, 64, stages=3, warps=4)
ILLEGAL = Config("tiled", 16, 64, 64, stages=50, warps=4)
GOOD = Timing(PROBLEM, CONFIG, 2e-5)


@pytest.fixture
def fault(h100, triton, bare):
    """The message that refuses these timings, or None."""

    def check(*timings, cache="cold"):
        try:
            batch = TimingBatch(Conditions(h100.name, cache=cache), timings)
            return check_timings(batch, h100, triton, bare)
        except InputError as error:
            return str(error)

    return check


def test_sound_timings_and_failures_pass(fault):
    assert fault(GOOD, Timing(PROBLEM, None, 2e-5), Timing(PROBLEM, CONFIG, failure="hang")) is None


@pytest.mark.parametrize("config", [CONFIG, None])
@pytest.mark.parametrize("runtime_s", [2e-8, 2e-2])
def test_wrong_units_are_refused(fault, config, runtime_s):
    message = fault(GOOD, Timing(PROBLEM, config, runtime_s))
    assert message.startswith("timings[1].runtime_s") and "units" in message


def test_the_limits_are_half_the_roofline_and_300_estimates(fault, h100, triton, bare):
    low = terms_of(PROBLEM, h100).roofline_s / 2
    high = 300 * estimate(PROBLEM, h100, triton, bare, CONFIG).metrics.runtime_s
    runtimes = (0.99 * low, 1.01 * low, 0.99 * high, 1.01 * high)
    refused = [bool(fault(Timing(PROBLEM, CONFIG, runtime))) for runtime in runtimes]
    assert refused == [True, False, False, True]


def test_the_upper_limit_holds_for_the_smallest_problem(fault, h100, triton, bare):
    tiny = Problem(1, 1, 1)
    high = 300 * estimate(tiny, h100, triton, bare, CONFIG).metrics.runtime_s
    assert fault(Timing(tiny, CONFIG, 1.01 * high)) and not fault(Timing(tiny, CONFIG, 0.99 * high))


def test_a_warm_timing_is_bounded_by_arithmetic_alone(fault):
    quick = Timing(PROBLEM, CONFIG, 2e-6)
    assert fault(quick) and not fault(quick, cache="warm")


@pytest.mark.parametrize(
    ("timing", "field"),
    [
        (Timing(PROBLEM, ILLEGAL, 1.0), "config"),
        (Timing(Problem(2**30, 2**30, 64), CONFIG, 1.0), "problem"),
        (Timing(Problem(64, 64, 64, precision="ZZZ"), CONFIG, 1e-5), "problem.precision"),
    ],
)
def test_the_first_fault_is_located(fault, timing, field):
    later = Timing(PROBLEM, CONFIG, 1e-9)
    assert fault(GOOD, GOOD, timing, later).startswith(f"timings[2].{field}: ")


@pytest.mark.parametrize(("name", "gain"), [("4090", 2), ("3090", 2), ("l40s", 1), ("h100", 1)])
def test_a_geforce_sums_in_fp16_at_twice_its_rate(name, gain):
    in_fp32, in_fp16 = (
        terms_of(Problem(6144, 6144, 6144, precision=letters), find_gpu(name)).roofline_s
        for letters in ("HSH", "HHH")
    )
    assert in_fp32 / in_fp16 == pytest.approx(gain)
