"""Every command but `bench`: with a server, with a database, and with neither."""

import contextlib
import csv
import functools
import json
import os
import re
import shlex
import tempfile
from pathlib import Path
from unittest import mock

import inputs
import typer.main
from serving import Server, run_command

# fmt: off
RANK = "rank 512x512x512 -g h100 -n 1"
ESTIMATE = "estimate 512 512 512 -g h100"
ASKING = [
    f"{RANK} [--json]", f"{ESTIMATE} [--json]", "workload 16x768x512:32 shapes.csv -g l4 [--json]",
    "range 1-16 4096 4k -g h100 --max-loss 0.03 [--json]", "range 1,8 512 512 -g a100 --json",
    f"{RANK} --backend cutlass3 -p fp8 --scaling row --no-fast-accum --method graph --json",
    f"{RANK} --layout tt --batch 2 --lda 520 --bias --beta 1 --activation GELU --cache warm --json",
    f"{RANK} --groups 256,256 --group-axis m --json", f"{RANK} --revision shipped --json",
    f"{RANK} --property split_k_kind=none --constraint stages=..4 --flag 2 --json",
    f"{ESTIMATE} -c 'tiled 64x64x64 stages=3 warps=4' --constraint max_concurrent_ctas=1 --json",
    f"{ESTIMATE} -c 'tiled 64x64x64 stages=50 warps=4'", f"{RANK} -g none", f"{RANK} -n 0",
    f"{RANK} --backend none", f"{RANK} --method x", f"{RANK} --flag 16 --json",
    f"{RANK} --revision none", "workload 8x8x8 -g h100 -n 33", "range 1-2 8 8 -g l4 --max-loss -1",
    "workload model.json --tokens 1 --tensor-parallel 2 -g h100 -n 1 --json",
    "workload 64x64x64 mixed.json -g h100 --json", "export table shapes.csv -g h100 -n 1",
    "export triton-configs shapes.csv -g h100 -n 2", "export discovery-set -g h100 -n 4 -o out",
]
TYPED = [
    *(f"rank {shape} -g 4090 -n 1 --json" for shape in (
        "4k 4,096 512.0", "8X8X8", "m=8 n=16 k=32", "8,16,32", "8 8", "8 -8 8", "0x8x8", "a b c",
    )),
    *(f"{ESTIMATE} --json -c {shlex.quote(config)}" for config in (
        json.dumps(inputs.CONFIG), json.dumps(inputs.SPELLED), "{", "tiled", "tiled 64x64x64 x=1",
        "BLOCK_M: 64, BLOCK_N: 64, BLOCK_K: 64, num_warps: 4, num_stages: 3, maxnreg: None",
    )),
    *(f"{RANK} --json {option}" for option in (
        "-n x", "-n 2.0", "-p x", "--layout x", "--cache x", "--lda 8", "--activation x",
        "--groups 1,2 --group-axis m", "--property x", "--property x=1", "--flag x", "--bogus",
        "--constraint tile_n=64,128", "--constraint stages=4..2", "--constraint 'shared_memory=x'",
    )),
    "rank 8 8 8", "workload none.csv -g h100", "workload 8x8x8:0 -g h100", "range 9-1 8 8 -g h100",
    "range x 8 8 -g h100", "export triton-configs 64x64x64 -g h100 -n 1 --name tile_m=ROWS -o out",
    "import shapes.csv -p bf16 --layout TN [--json]", "import shapes.csv", "import none.csv",
    "import table.csv -g h200 --backend triton --json",
    "gpus list --json", "backends list --json", "revisions -g h100 --json", "rollback -g h100",
    "calibrate -g h100 --json", "retract --worker x", "export timings", "token list", "db status",
    "gpus add half --like h100 --json", "gpus delete half", "backends delete mine", "db upgrade",
    "token create a --scope read --json", "measure none.csv", "measure", "serve --port 70000",
    "nvfuser build-plugin --bogus", "none", "",
]
STORING = [
    "gpus add half --like h100 sms=66 bandwidth_gbs=1675 [--json]", "gpus add x sms=66",
    "gpus add x --like h100 sms=x", "gpus add x --like h100 bogus=1", "gpus add h100 --like a100",
    "backends add Mine --base triton --kernel-version 2 --description Ours --flag 8 "
    "--constraint tile_n=..128 --property smem_epilogue=true [--json]", "backends add x --base y",
    "gpus list [--json]", "backends list [--json]", "import table.csv --json",
    "import table.csv -g h200 --backend triton [--json]", "import table.csv -g x --backend triton",
    "import table.csv -g half --backend mine --method events --cache warm --json",
    "export timings", "export timings -g half --backend mine --m 512 -p bf16 -o out",
    "export timings --failed", "export timings --method x", "export timings --m 0",
    "calibrate -g h200 --json", "calibrate -g none", "rollback -g h200", "rollback -g h200 x",
    "rollback -g h200 shipped --json", "revisions -g h200 [--json]", "revisions -g l4 --backend x",
    "gpus delete half", "backends delete mine", "gpus delete h100", "gpus add y --like 4090",
    "gpus delete y", "backends add y --base cutlass", "backends delete y", "retract",
    "retract --worker none", "retract --source file:table.csv --json",
]
QUEUEING = [
    "validate shapes.csv -g l4 -n 2 [--json]", "discover -g l4 -n 4 -p fp16 --json",
    "discover 64x64x64 -g l4 -n 2 --json", "validate 8x8x8 -g none", "jobs list [--json]",
    "jobs list -g h100 --limit 1 --json", "jobs show 1 [--json]", "jobs show 99", "jobs show x",
    "fleet [--json]", "jobs cancel 1 [--json]", "jobs show 1 --wait --json", "worker --backend x",
    "gpus list --database own.db",
]
ADMINISTERING = [
    "token create ci --scope write,read --json", "token create ci --scope read",
    "token create x --scope y", "token create 'a b' --scope read", "token revoke ci --json",
    "token revoke none", "token list [--json]", "db status", "db upgrade", "db backup copy.db",
    "db backup copy.db",
]
# fmt: on


def cases():
    # Building the parser again for each command would take a third of the time.
    typer.main.get_command = functools.cache(typer.main.get_command)
    Path("shapes.csv").write_text(inputs.SHAPES)
    Path("table.csv").write_text(inputs.TABLE)
    Path("model.json").write_text(inputs.MODEL)
    Path("mixed.json").write_text(json.dumps([inputs.PROBLEM | {"precision": "complex64"}]))
    yield from run([*ASKING, *TYPED])
    yield from run([*STORING, *ADMINISTERING], "--database own.db")
    yield from run(["db copy own.db new.db", "db copy own.db new.db", "db copy none.db other.db"])
    yield from run(["export timings", "token list --json"], "--database new.db")
    yield from run(["db status", "revisions -g h100", "export timings"], "--database none.db")
    with Server() as server:
        yield from run([*ASKING, *STORING, *QUEUEING], f"--url {server.url}", "--url")
        with mock.patch.dict(os.environ, GEMMWISE_URL=server.url, GEMMWISE_DATABASE_URL="own.db"):
            listing = ["jobs list --json", "export timings", "export timings --database own.db"]
            yield from run(listing, label="with both variables")
        yield from server.stored_keys()
    yield from options()


def run(commands, suffix="", label=""):
    for command in commands:
        for line in dict.fromkeys(command.replace(" [--json]", form) for form in (" --json", "")):
            yield f"{line} {label or suffix}".strip(), outcome(shlex.split(f"{line} {suffix}"))


def outcome(words):
    with tempfile.TemporaryDirectory() as data, mock.patch.dict(os.environ, XDG_DATA_HOME=data):
        code, out, err = run_command(*words)
        made = sorted(path.name for path in Path(data).rglob("*.db"))
    answer = {"exit": code, "databases made": made, "wording": (out + err).replace(data, "<data>")}
    if code:
        field = re.search(r"^error: ([^\s:]+):", err.replace(data, "<data>"), re.MULTILINE)
        answer["error"] = {"field": field and field[1]}
    if Path("out").exists():
        out = Path("out").read_text()
        Path("out").unlink()
    if "--json" in words or words[:1] == ["export"]:
        answer |= {"output": parsed(out), "wording": err.replace(data, "<data>")}
    return answer


def parsed(text):
    with contextlib.suppress(ValueError):
        document = json.loads(text)
        return document | {"secret": "<secret>"} if "secret" in document else document
    if text.startswith("gemmwise_csv"):
        header, *rows = csv.reader(text.splitlines())
        return [",".join(header), *(dict(zip(header, row, strict=True)) for row in rows)]
    return [code for line in text.splitlines() if (code := line.partition("#")[0].rstrip())]


def options(*command):
    """The options and subcommands that each command's help lists."""
    text = run_command(*command, "--help")[1]
    usage, _, listed = text.partition("Commands")
    found = re.findall(r"(?<=\s)--?[a-z][a-z-]*", "".join(
        line[:48] for line in usage.partition("Options")[2].splitlines()
    ))  # fmt: skip
    yield f"options of gemmwise {' '.join(command)}", dict.fromkeys(sorted(found), True)
    for name in re.findall(r"^\W ([a-z][a-z-]*) ", listed, re.MULTILINE):
        yield from options(*command, name)
