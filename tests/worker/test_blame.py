"""Who is blamed for trouble, with a scripted child in place of a GPU."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmwise import Config, Problem, Timing
from gemmwise_kernels.worker.disturbance import judge
from gemmwise_kernels.worker.isolation import MOST_CRASHES, ChildError, IsolatedExecutor
from gemmwise_kernels.worker.protocol import (
    CheckHealth,
    Examine,
    Open,
    Task,
    Trouble,
    UnhealthyError,
)

PROBLEM = Problem(256, 256, 256)
CONFIGS = tuple(Config("tiled", 64, 64, 32, 2, 4, swizzle=size) for size in range(1, 25))
FIRST, SECOND, THIRD = CONFIGS[:3]
WRONG = "wrong result: 1 elements are out of tolerance"


class Rig:
    """`crash`, `memory` and `other` are Troubles, `wrong` is a wrong output, and `stray` spoils
    those of the later configs too. A fault `in company` never shows when its config runs alone."""

    def __init__(self, faults, breaks_the_gpu=False):
        self.faults = faults
        self.breaks_the_gpu = breaks_the_gpu
        self.is_broken = False
        self.requests = []
        self.starts = 0
        self.executor = IsolatedExecutor(self.new_child, Open("triton", 1))
        self.executor.start()

    def measure(self, configs=CONFIGS[:6], upcoming=()):
        outcome = self.executor.measure(Task(PROBLEM, configs), upcoming)
        self.skipped = outcome.skipped
        assert len({timing.config for timing in outcome.timings}) == len(outcome.timings)
        return {timing.config: timing.failure for timing in outcome.timings}

    def new_child(self):
        self.is_alive = True
        self.starts += 1
        return self

    def resident_bytes(self):
        return 0

    def close(self):
        self.is_alive = False

    def ask(self, request):
        assert self.is_alive
        self.requests.append(request)
        if isinstance(request, Open):
            return None
        if isinstance(request, Examine):
            return self.run([request.config], alone=True)[0].failure
        if isinstance(request, CheckHealth):
            return WRONG if self.is_broken else None
        return self.run([*request.task.configs, *[None] * request.with_vendor], alone=False)

    def run(self, configs, alone):
        timings, is_spoilt = [], False
        for config in configs:
            fault = self.faults.get(config, "")
            fault = fault if alone else fault.removesuffix(" in company")
            self.is_broken |= bool(fault) and alone and self.breaks_the_gpu
            if fault in ("crash", "memory", "other", "machine"):
                self.is_alive = fault == "memory"
                raise ChildError(Trouble(fault, fault), by_suspect=alone)
            is_spoilt |= fault == "stray"
            timings.append(self.timing(config, config and (is_spoilt or fault == "wrong")))
        return timings

    def timing(self, config, is_wrong):
        return Timing(PROBLEM, config, failure=WRONG) if is_wrong else Timing(PROBLEM, config, 1e-5)


def test_a_task_without_trouble_is_one_request_and_sends_later_work_once():
    rig, later = Rig({}), [Task(Problem(8, 8, 8), CONFIGS)]
    del rig.requests[:]
    assert rig.measure(upcoming=later) == rig.measure(upcoming=later)
    assert [request.upcoming for request in rig.requests] == [tuple(later), ()]


@given(
    st.dictionaries(
        st.sampled_from(CONFIGS[:6]), st.sampled_from(["crash", "wrong", "stray", "memory"])
    )
)
def test_exactly_the_faulty_configs_are_blamed_and_the_rest_are_timed(faults):
    rig = Rig(faults)
    reasons = {"crash": "crash", "wrong": WRONG, "stray": WRONG, None: None}
    expected = {c: reasons[faults.get(c)] for c in CONFIGS[:6] if faults.get(c) != "memory"}
    assert {config: reason for config, reason in rig.measure().items() if config} == expected
    assert rig.skipped == ("memory" if "memory" in faults.values() else None)
    assert (rig.starts > 1) == ("crash" in faults.values())


def test_a_wrong_result_that_nothing_else_explains_is_blamed_even_if_it_does_not_repeat():
    failures = Rig({SECOND: "wrong in company"}).measure((FIRST, SECOND))
    assert failures == {FIRST: None, SECOND: f"{WRONG}, though not when run alone", None: None}


def test_a_crash_of_the_vendor_library_blames_no_config():
    assert Rig({None: "crash"}).measure((FIRST,)) == {FIRST: None, None: "crash"}


@pytest.mark.parametrize(
    ("fault", "timed", "words"),
    [
        ("crash in company", set(), "no one config explains this"),
        ("other", {FIRST, THIRD, None}, "other"),
    ],
)
def test_what_cannot_be_pinned_on_a_config_is_skipped(fault, timed, words):
    rig = Rig({SECOND: fault})
    assert rig.measure(CONFIGS[:3]) == dict.fromkeys(timed)
    assert words in rig.skipped


@pytest.mark.parametrize("fault", ["crash", "wrong", "machine"])
def test_a_bad_gpu_or_machine_blames_no_config(fault):
    with pytest.raises(UnhealthyError):
        Rig({SECOND: fault}, breaks_the_gpu=True).measure()


def test_a_problem_on_which_everything_crashes_is_given_up():
    rig = Rig(dict.fromkeys(CONFIGS, "crash"))
    assert rig.measure(CONFIGS) == dict.fromkeys(CONFIGS[:MOST_CRASHES], "crash")
    assert "gave up" in rig.skipped


@pytest.mark.parametrize(
    ("clock_reasons", "lost_shares", "verdict"),
    [
        ([0x4], [0.0], None),
        ([0x1], [0.5, 0.5], "busy"),
        ([0x0], [0.5, 0.02], None),
        ([0x8, 0x4], [0.0], None),
        *(([reason | 0x4] * 2, [0.0], "throttled") for reason in (0x8, 0x20, 0x40, 0x80)),
    ],
)
def test_a_disturbance_must_last_and_the_power_cap_is_none(clock_reasons, lost_shares, verdict):
    assert judge(lambda: clock_reasons.pop(0), lambda _: lost_shares.pop(0)) == verdict
