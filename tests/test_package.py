import shlex
import subprocess
import sys

import pytest

import gemmwise

SERVER_ONLY = (
    "alembic",
    "fastapi",
    "platformdirs",
    "pydantic",
    "sqlalchemy",
    "starlette",
    "uvicorn",
)


def test_ranking_in_process_and_the_client_load_no_server_or_torch():
    program = (
        "import sys, gemmwise; gemmwise.rank((64, 64, 64), 'h100'); gemmwise.Client; "
        "import gemmwise.cli; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "gemmwise.model" in loaded
    assert not {*SERVER_ONLY, "torch", "triton"} & set(loaded)


def command_without(modules):
    hide = f"import sys; sys.modules.update(dict.fromkeys({modules}))"
    return (sys.executable, "-c", f"{hide}; from gemmwise.cli import main; main()")


def test_the_command_on_a_node_without_the_server_libraries(run_gemmwise):
    bare = command_without(set(SERVER_ONLY) - {"pydantic"})  # Recent releases of typer bring it.
    assert run_gemmwise("rank", "64x64x64", "-g", "h100", command=bare).returncode == 0
    refused = run_gemmwise("serve", command=bare)
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "needs uvicorn" in refused.stderr


@pytest.mark.parametrize(
    ("arguments", "module", "extra"),
    [
        ("measure 64x64x64", "torch", "gpu"),
        ("db status --database postgresql://127.0.0.1/none", "psycopg", "postgres"),
    ],
)
def test_a_missing_extra_is_named_with_its_command(run_gemmwise, arguments, module, extra):
    refused = run_gemmwise(*arguments.split(), command=command_without({module}))
    assert refused.returncode == 1
    fix = [sys.executable, "-m", "pip", "install", f"gemmwise[{extra}]"]
    assert shlex.split(refused.stderr.rpartition("extra: ")[2]) == fix


def test_the_kernels_name_the_extra_that_they_need():
    code = "import sys; sys.modules['torch'] = None; from gemmwise_kernels import matmul"
    refused = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "matmul needs torch; install the gpu extra" in refused.stderr


def test_completion_offers_the_public_names_and_no_others():
    assert set(dir(gemmwise)) == {*gemmwise.__all__, "__version__"}


def test_everything_exported_exists():
    assert all(getattr(gemmwise, name) for name in gemmwise.__all__)


def test_a_first_ranking_loads_no_other_operation():
    program = "import sys, gemmwise; gemmwise.rank((64, 64, 64), 'h100'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    others = {
        *("moe", "sweeps", "workloads", "ranges", "accuracy", "estimation", "jobs", "reports"),
        *("queries", "files", "catalog", "fitting", "logging", "concurrent"),
    }
    assert [name for name in loaded if others & {*name.split(".")}] == []


def test_every_public_name_is_there_at_run_time():
    homes = " ".join(gemmwise._HOMES.values()).split()
    assert sorted(homes) == sorted(gemmwise.__all__)
    names = {}
    exec("from gemmwise import *", names)
    assert all(names[name].__name__ == name for name in gemmwise.__all__)
    assert not hasattr(gemmwise, "SHIPPED")


def test_the_annotations_of_the_api_resolve_in_a_new_process():
    program = (
        "import inspect, typing, gemmwise\n"
        "assert typing.get_type_hints(gemmwise.pin_table)['return'] is gemmwise.PinnedTable\n"
        "for name, method in inspect.getmembers(gemmwise.Client, inspect.isfunction):\n"
        "    assert method.__name__ == name\n"
        "    typing.get_type_hints(method)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
