"""The package as users install it, away from the checkout."""

import importlib.metadata
import json
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from pathlib import Path

import httpx
import pytest

import gemmwise

ROOT = Path(__file__).parents[1]
SOURCES = ("service", "kernels", "migrations")


def run(*command, **options):
    return subprocess.run(
        [*map(str, command)], check=True, text=True, stdout=subprocess.PIPE, **options
    ).stdout


@pytest.fixture
def project(tmp_path):
    copy = tmp_path / "project"
    for folder in SOURCES:
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


def wheel(project):
    """Built from the sdist."""
    (project / "deploy").mkdir()
    (project / "deploy" / ".env").write_text("POSTGRES_PASSWORD=secret")
    run(sys.executable, "-m", "build", "--no-isolation", cwd=project)
    with tarfile.open(next(project.glob("dist/*.tar.gz"))) as sdist:
        assert not [name for name in sdist.getnames() if name.endswith(".env")]
    built = next(project.glob("dist/*.whl"))
    assert built.stat().st_size < 10**7
    with zipfile.ZipFile(built) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {
        path.relative_to(project / folder).as_posix()
        for folder in SOURCES
        for path in (project / folder).rglob("*")
        if path.is_file()
    }
    return built


def git_url(project):
    git = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.org")
    for step in (["init"], ["add", "."], ["commit", "--no-verify", "--no-gpg-sign", "-m", "All"]):
        run(*git, *step, cwd=project)
    return f"git+{project.as_uri()}"


def new_environment(home, borrowed):
    """Its Python and its packages' folder. Dependencies are borrowed, which needs no network.

    The editable install does not come along, since Python reads no .pth files in a borrowed folder.
    """
    venv.create(home, symlinks=True)
    python = home / "bin" / "python"
    packages = run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip()
    Path(packages, "borrowed.pth").write_text(str(borrowed))
    return python, packages


def test_the_gpu_extra_leaves_the_installed_torch_alone(project, tmp_path):
    (borrowed := tmp_path / "borrowed").mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith("gemmwise"):
            (borrowed / entry.name).symlink_to(entry)
    python, packages = new_environment(tmp_path / "venv", borrowed)
    # With no index, a requirement that this torch or its Triton does not meet is an error.
    run(python, "-m", "pip", "--isolated", "install", "--no-index", f"{wheel(project)}[gpu]")
    assert [each.name for each in importlib.metadata.distributions(path=[packages])] == ["gemmwise"]
    use = "from gemmwise_kernels import matmul; import torch; print(torch.__version__)"
    assert run(python, "-c", use, cwd=tmp_path).startswith(importlib.metadata.version("torch"))


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_package_ranks_and_serves(
    source, project, tmp_path, start_server, run_gemmwise
):
    home = tmp_path / "venv"
    python, packages = new_environment(home, sysconfig.get_path("purelib"))
    offline = ("--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed")
    run(python, "-m", "pip", "install", *offline, source(project), cwd=tmp_path)
    shutil.rmtree(project)
    assert run(python, "-c", "import gemmwise; print(gemmwise.__file__)", cwd=home).startswith(
        packages
    )

    command = [str(home / "bin" / "gemmwise")]
    printed = run_gemmwise("rank", 4096, 4096, 4096, "--gpu", "h100", "--json", command=command)
    _, url = start_server(command, cwd=tmp_path)
    served = httpx.get(f"{url}/v1/configs?m=4096&n=4096&k=4096&gpu=h100").json()
    assert served == json.loads(printed.stdout)
    assert served["revision"] == gemmwise.rank((4096, 4096, 4096), "h100").revision
