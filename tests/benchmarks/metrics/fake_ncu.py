"""Stands in for ncu and the process under it, in the output format of release 2025.3.

A kernel's counters are all 1000 m, plus its place in the case. `FAULTS` maps an m to a mishap.
"""

import json
import os
import sys
from pathlib import Path

arguments = sys.argv[1:]
faults = json.loads(os.environ.get("FAULTS", "{}"))
known = ["dram__bytes_read", "dram__bytes_write", "lts__t_sectors_srcunit_tex_op_read"]

if arguments == ["--version"]:
    print("NVIDIA (R) Nsight Compute Command Line Profiler\nVersion 2025.3.1.0 (build 1)")
    sys.exit()
if arguments == ["--query-metrics"]:
    print("Metric Name   Metric Type   Metric Unit   Metric Description")
    print(*(f"{name}   Counter   byte   # of bytes" for name in known), sep="\n")
    sys.exit()

counters = arguments[arguments.index("--metrics") + 1].split(",")
assert arguments[arguments.index("--clock-control") + 1] == "none"
assert all(name.split(".")[0] in known for name in counters)

print("==PROF== Connected to process 7 (python)")
rows = []
for index, (problem, config) in enumerate(json.loads(Path(arguments[-1]).read_text())):
    m = problem["m"]
    fault = faults.get(str(m))
    print("==CASE==", json.dumps({"index": index}))
    if fault in ("crash", "crash ncu"):
        print("RuntimeError: an illegal memory access was encountered")
        rows *= fault == "crash"
        break
    grids = [[m, 1, 1], [m, 2, 2]][: 2 if config.get("split_k") else 1]
    print("==CASE==", json.dumps({"index": index, "result": grids}))
    for place, grid in enumerate([] if fault == "unseen" else grids):
        values = ["n/a" if "write" in name else f"{1000 * m + place:,}" for name in counters]
        rows.append([len(rows), 7, "gemm", tuple(grid), *values])
print("==PROF== Disconnected from process 7")
if "permission" in faults:
    print("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission")
elif rows:
    header = ["ID", "Process ID", "Kernel Name", "Grid Size", *counters]
    for row in (header, [""] * 4 + ["byte"] * len(counters), *rows):
        print(",".join(f'"{cell}"' for cell in row))
