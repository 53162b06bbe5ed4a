"""`gemmwise`, but with the child module that the first argument names, and less patience."""

import sys

from gemmwise.cli import main
from gemmwise_kernels.worker import child_process, node

child_process.MODULE = sys.argv.pop(1)
child_process.PATIENCE_S = 5.0
if child_process.MODULE == "cutlass_child":
    node.count_devices = lambda: 1
main()
