"""`gemmwise`, but with the child module that the first argument names, and less patience."""

import sys

from gemmwise.cli import main
from gemmwise_kernels.worker import isolation, node

isolation.MODULE = sys.argv.pop(1)
isolation.PATIENCE_S = 5.0
if isolation.MODULE == "cutlass_child":
    node.count_devices = lambda: 1
main()
