"""`gemmwise`, but with the child module that the first argument names, and less patience."""

import sys

from gemmwise.cli import main
from gemmwise_kernels.worker import child_process

child_process.MODULE = sys.argv.pop(1)
child_process.PATIENCE_S = 5.0
main()
