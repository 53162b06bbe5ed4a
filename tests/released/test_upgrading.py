"""A server judges the refits of an earlier release again, by itself."""

import functools
import json

import pytest

import gemmwise
from gemmwise.engine.in_process import InProcess
from gemmwise.engine.stored import StoreEngine

PROBLEM = gemmwise.Problem(4096, 4096, 4096)


def refit_all_that_is_stale(engine):
    """The quiet period never passes, so that no pending timings start one."""
    while refit := engine.calibrating.refit_if_due(1e8):
        yield refit.result()


@pytest.mark.both_databases
def test_a_harmful_revision_is_withdrawn_and_a_sound_one_is_fitted_anew(release, released_database):
    harmful, sound = (each["revision"] for each in release.rankings[:2])
    with StoreEngine(released_database) as engine:

        def ask(backend, revision=None):
            return InProcess(engine).rank(
                PROBLEM, "h100", backend=backend, revision=revision, count=1
            )

        assert (ask("triton").revision, ask("my_kernel").revision) == (harmful, sound)
        reports = {each.backend: each for each in refit_all_that_is_stale(engine)}
        assert reports["triton"].reason.startswith("back to the shipped calibration")
        assert ask("triton").revision == gemmwise.rank(PROBLEM, "h100").revision
        [new], [old] = ask("my_kernel").configs, ask("my_kernel", sound).configs
        assert reports["my_kernel"].promoted
        assert ask("my_kernel").revision.startswith(reports["my_kernel"].revision)
        assert new.basis == "calibrated"
        assert new.runtime_s == pytest.approx(old.runtime_s, rel=0.15)
    with StoreEngine(released_database) as restarted:
        assert not list(refit_all_that_is_stale(restarted))


def test_a_revision_that_a_rollback_holds_is_left_alone(release, released_database):
    with StoreEngine(released_database) as engine:
        for each in release.rankings[:2]:
            fitted = each["revision"].partition(".")[0]
            engine.calibrating.roll_back(each["gpu"], each["backend"], fitted)
        assert not list(refit_all_that_is_stale(engine))


def test_a_question_does_not_migrate_the_store(release, run_gemmwise, tmp_path):
    path = release.unpack_store(tmp_path / "released.db")
    before = path.read_bytes()
    run = functools.partial(run_gemmwise, GEMMWISE_DATABASE_URL=str(path))
    rank = functools.partial(run, "rank", "64x64x64", "--json", "-g")
    answered, refused = rank("h100"), rank("h100", "--database", path)
    assert json.loads(answered.stdout)["revision"] == gemmwise.rank(PROBLEM, "h100").revision
    assert refused.returncode == 2
    assert "gemmwise db upgrade" in answered.stderr and "gemmwise db upgrade" in refused.stderr
    assert path.read_bytes() == before
    run("db", "upgrade")
    assert json.loads(rank("Lab H200").stdout)["gpu"] == "LAB_H200"
