"""`gemmwise nvfuser build-plugin`. The build that succeeds is the `built` fixture."""

import shutil
import sys

import pytest

from gemmwise.cli import main
from gemmwise.integrations.nvfuser.building import HEADER, find_header


@pytest.fixture
def build(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*words, **settings):
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(sys, "argv", ["gemmwise", "nvfuser", "build-plugin", *map(str, words)])
        with pytest.raises(SystemExit) as exited:
            main()
        return exited.value.code, capsys.readouterr().err

    return run


@pytest.fixture
def own_headers(headers, tmp_path):
    return shutil.copytree(headers, tmp_path / "clone" / "csrc" / "scheduler")


def test_any_folder_on_the_way_to_the_header_names_it(headers, own_headers):
    header = headers / HEADER
    for include in (header, *header.parents[:5]):
        assert find_header(include).samefile(header)
    assert find_header(own_headers.parents[1]) == own_headers / HEADER


def test_the_headers_of_a_wheel_of_2026(headers, tmp_path, monkeypatch):
    folder = shutil.copytree(headers, tmp_path / "nvfuser_common/include/nvfuser/scheduler")
    (tmp_path / "nvfuser_common" / "__init__.py").write_text("raise ImportError('no GPU')")
    monkeypatch.syspath_prepend(tmp_path)
    assert find_header(None) == folder / HEADER


def test_without_nvfuser(build, monkeypatch):
    for name in ("nvfuser", "nvfuser_common"):
        monkeypatch.setitem(sys.modules, name, None)
    code, error = build()
    assert code == 2 and "has no nvFuser; name" in error


def test_bad_input_is_named(build, own_headers, tmp_path):
    include = ("--include", own_headers)
    assert f"found no {HEADER} under nowhere" in build("--include", "nowhere")[1]
    assert "is a folder" in build(*include, "-o", tmp_path)[1]
    assert "cannot write in absent" in build(*include, "-o", "absent/plugin.so")[1]
    assert "names no-such-c++" in build(*include, CXX="no-such-c++ -v")[1]
    assert "left open" in build(*include, CXX="'c++")[1]
    assert "install g++" in build(*include, CXX="", PATH=str(tmp_path))[1]


def test_headers_that_are_old_or_incomplete(build, own_headers):
    (own_headers / "matmul_heuristic.h").unlink()
    assert "whole include folder" in build("--include", own_headers)[1]
    header = own_headers / HEADER
    header.write_text(header.read_text().replace("prefetch_gap", "other"))
    assert "February 2025 or later" in build("--include", own_headers)[1]


def test_a_build_that_fails_leaves_the_old_library(build, headers, tmp_path):
    library = tmp_path / "plugin.so"
    library.write_text("old")
    code, error = build("--include", headers, "-o", library, CXXFLAGS="--no-such-flag")
    assert code == 1 and "c++ failed" in error
    assert (list(tmp_path.iterdir()), library.read_text()) == ([library], "old")


def test_a_missing_library_is_named_with_its_packages(build, headers, tmp_path):
    code, error = build("--include", headers, CXXFLAGS="-nostdinc", CONDA_PREFIX=str(tmp_path))
    assert code == 1 and "`apt-get install libcurl4-openssl-dev nlohmann-json3-dev`" in error
    assert "`dnf install libcurl-devel json-devel`" in error

    (tmp_path / "include/curl").mkdir(parents=True)
    (tmp_path / "include/curl/curl.h").touch()
    assert "`conda install -c conda-forge nlohmann_json`" in build("--include", headers)[1]


def test_the_meaning_of_a_cluster_is_read_from_the_headers(build, own_headers, tmp_path):
    def flags():
        build("--include", own_headers, CXX="""sh -c 'echo "$@" >flags; false' sh""")
        return (tmp_path / "flags").read_text()

    assert "-DGEMMWISE_CLUSTER_IS_M_BY_N" not in flags()
    params = own_headers / "matmul_heuristic.h"
    params.write_text(params.read_text().replace("int64_t x = 1", "int64_t m = 1"))
    assert "-DGEMMWISE_CLUSTER_IS_M_BY_N" in flags()
