import dataclasses
import subprocess
import sys

import pytest

import gemmwise
from gemmwise import Config
from gemmwise.backends import find_backend
from gemmwise.hardware.gpus import find_gpu, list_gpus
from gemmwise.model import Calibration, rank, shipped_calibration
from gemmwise.model.calibration import archive, shipped
from gemmwise.model.calibration.shipped import carried_over
from gemmwise.types.backends import BUILT_IN_BACKENDS
from gemmwise.types.errors import InputError
from gemmwise.types.problem import Problem

PROBLEM = Problem(1024, 4096, 4096)


def test_bytes_round_trip_to_the_same_answers(h100, triton, fitted):
    restored = Calibration.from_bytes(fitted.to_bytes())
    assert restored == fitted == dataclasses.replace(restored)
    assert rank(PROBLEM, h100, triton, restored) == rank(PROBLEM, h100, triton, fitted)


def test_the_revision_follows_the_content(fitted):
    assert dataclasses.replace(fitted, spread=0.123).revision != fitted.revision


def test_a_calibration_cannot_be_changed(fitted):
    with pytest.raises(ValueError, match="read-only"):
        fitted.corrections[0].weights[0][0, 0] = 1
    with pytest.raises(TypeError):
        fitted.constants["launch_s"] = 1


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a Gemmwise calibration"),
        (lambda data: data[:-4], "damaged"),
        (lambda data: data[:20] + b"\xff" + data[21:], "upgrade Gemmwise"),
    ],
)
def test_unreadable_bytes_are_refused(fitted, damage, message):
    with pytest.raises(InputError, match=message):
        Calibration.from_bytes(damage(fitted.to_bytes()))


def test_a_calibration_of_other_physics_still_answers_but_claims_less(h100, triton, fitted):
    document = archive.unpack(fitted.to_bytes())
    document["physics_version"] = 0
    document["retired_field"] = 1
    document["constants"]["retired_constant"] = document["constants"].pop("launch_s")
    document["corrections"][0]["features"][0] = "retired_feature"
    old = Calibration.from_bytes(archive.pack(document, 1))
    assert old.is_outdated and old.to_bytes() == archive.pack(document, 1)
    assert rank(PROBLEM, h100, triton, old).configs[0].basis == "transferred"


def test_other_gpus_get_weaker_claims_and_wider_ranges(triton, fitted):
    bases, widths = [], []
    for gpu in map(find_gpu, ("h100", "h200", "a100")):
        calibration = carried_over(fitted, gpu, Calibration.unfitted(gpu, triton))
        first = rank(PROBLEM, gpu, triton, calibration).configs[0]
        bases.append(first.basis)
        widths.append(first.runtime_range_s[1] / first.runtime_s)
    assert bases == ["calibrated", "transferred", "analytic"]
    assert widths[0] < widths[1] < widths[2]


def test_changed_kernels_outdate_a_calibration(h100, triton, fitted, bare):
    stale = carried_over(dataclasses.replace(fitted, kernel_version="0"), h100, bare)
    assert rank(PROBLEM, h100, triton, stale).configs[0].basis == "transferred"


def test_every_gpu_has_a_current_calibration(triton):
    for gpu in list_gpus():
        calibration = shipped_calibration(gpu, triton)
        assert calibration.gpu == gpu.name and not calibration.is_outdated


def test_importing_the_model_does_not_import_scipy():
    code = "import sys, gemmwise.model; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("backend", ["triton", "inductor"])
@pytest.mark.parametrize("gpu", ["h100", "h200"])
def test_the_measured_gpus_ship_calibrated(gpu, backend):
    for precision in ("bf16", "fp16", "fp8", "int8", "tf32", "fp32"):
        ranking = gemmwise.rank(Problem(512, 4096, 1024, precision=precision), gpu, backend=backend)
        assert ranking.configs[0].basis == ranking.vendor.basis == "calibrated"


def test_observed_configs_keep_their_released_key_in_the_file():
    config = Config("tiled", 64, 64, 32, 2, 4)
    data = Calibration("H100_SXM", "mine", "1", observed_keys=(config.key,)).to_bytes()
    assert archive.unpack(data)["repertoire"] == [config.key]
    assert Calibration.from_bytes(data).observed_configs == (config,)


@pytest.mark.parametrize("name", BUILT_IN_BACKENDS)
def test_reading_only_some_files_gives_the_nearest_of_all(name):
    backend = find_backend(name)
    everything = [shipped._read(file) for file in shipped._packaged().values()]
    assert [(each.backend, each.gpu) for each in everything] == list(shipped._packaged())
    for gpu in map(find_gpu, ("h100", "h200", "a100", "b200", "l4")):
        assert shipped_calibration(gpu, backend) == shipped.nearest(everything, gpu, backend)


def test_a_calibrated_gpu_needs_one_file(monkeypatch, h100, triton):
    files, read = [], shipped._read
    monkeypatch.setattr(shipped, "_read", lambda file: files.append(file.stem) or read(file))
    shipped_calibration.__wrapped__(h100, triton)
    assert files == ["triton-h100_sxm"]
