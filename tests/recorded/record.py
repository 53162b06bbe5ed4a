"""Record the answers of the `gemmwise` that Python finds, or check it against the recording.

Record again after a change of the cases or the shipped calibrations, or an intended change of an
answer. The times that the cases commit are fixtures, not measurements.
"""

import argparse
import contextlib
import gc
import gzip
import importlib
import json
import os
import sys
import tempfile
from pathlib import Path

from comparing import differences, reduced

RECORDING = Path(__file__).resolve().with_name("answers.jsonl.gz")
PARTS = ("python", "http", "cli", "openapi")


def play(part):
    answers = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["XDG_DATA_HOME"] = str(Path("data").resolve())
        for case, answer in importlib.import_module(f"{part}_cases").cases():
            name, repeat = case, 1
            while name in answers:
                name = f"{case} #{(repeat := repeat + 1)}"
            answers[name] = reduced(answer)
    return answers


def load():
    recording = {part: {} for part in PARTS}
    if RECORDING.exists():
        for line in gzip.decompress(RECORDING.read_bytes()).splitlines():
            part, case, answer = json.loads(line)
            recording[part][case] = answer
    return recording


def save(recording):
    rows = ([part, *each] for part, answers in recording.items() for each in answers.items())
    text = "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows)
    RECORDING.write_bytes(gzip.compress(text.encode(), mtime=0))


def check(part, old, new, wording):
    changed = 0
    for case in old | new:
        found = list(differences(old.get(case, "<absent>"), new.get(case, "<absent>"), wording))
        if found:
            changed += 1
            print(f"{part}: {case}")
        for path, before, after in found:
            print(f"    {path or '.'}: {before!r:.300} -> {after!r:.300}")
    print(f"{part}: {changed} of {len(new)} cases differ", flush=True)
    return changed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"of {', '.join(PARTS)}")
    parser.add_argument("--check", action="store_true", help="compare, and write nothing")
    parser.add_argument("--wording", action="store_true", help="compare messages and tables too")
    arguments = parser.parse_args()

    gc.set_threshold(50_000)
    for name in list(os.environ):
        if name in ("GEMMWISE_URL", "GEMMWISE_DATABASE_URL", "GEMMWISE_TOKEN", "FORCE_COLOR"):
            del os.environ[name]
    # Servers start in a temporary folder, and must run the same code as this process.
    os.environ["PYTHONPATH"] = os.pathsep.join(str(Path(each).resolve()) for each in sys.path[1:])
    os.environ |= {"COLUMNS": "120", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    print("Running", Path(importlib.import_module("gemmwise").__file__).parent, flush=True)

    recording, changed = load(), 0
    for part in arguments.parts:
        answers = play(part)
        if arguments.check:
            changed += check(part, recording[part], answers, arguments.wording)
        else:
            recording[part] = answers
            print(f"{part}: {len(answers)} cases", flush=True)
    if not arguments.check:
        save(recording)
    return 1 if changed else 0


if __name__ == "__main__":
    sys.exit(main())
