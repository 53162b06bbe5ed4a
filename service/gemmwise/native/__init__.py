"""The model's inner loops, which start in NumPy and become machine code once they are used often.

On a few hundred configs NumPy spends its time between operations, not in them. Both ways give the
very same bits, since they use only integers, or operations that IEEE 754 rounds exactly. A
`Program` joins several loops and the Python between them into one call.
"""

from gemmwise.native.functions import exp, hypot, log, plain, where_needed
from gemmwise.native.fused import Deferred, Fused, Records, packed
from gemmwise.native.layers import Layers
from gemmwise.native.programs import Program
from gemmwise.native.selection import least

__all__ = [
    "Deferred",
    "Fused",
    "Layers",
    "Program",
    "Records",
    "exp",
    "hypot",
    "least",
    "log",
    "packed",
    "plain",
    "where_needed",
]
