"""What to do about a ranking, in plain words."""

from collections.abc import Sequence

from gemmwise.types.rankings import RankedConfig, VendorTime

_TOO_CLOSE_TO_CALL = 1.03


def advise(
    entries: Sequence[RankedConfig], vendor: VendorTime | None, missing_kernel: str | None
) -> tuple[bool, str]:
    """Whether to prefer the vendor library, and a sentence that says why."""
    if missing_kernel:
        return True, f"Use cuBLAS here: {missing_kernel}, so these are only estimates for one."
    if not entries:
        return True, "Use cuBLAS here: none of these configs can run."
    if vendor is None:
        return False, "Use the first config, or time it against cuBLAS, whose time here is unknown."
    best = entries[0]
    verb = "was" if best.basis == vendor.basis == "measured" else "should be"
    speedup = vendor.runtime_s / best.runtime_s
    if speedup > _TOO_CLOSE_TO_CALL:
        return False, f"Use the first config: it {verb} {speedup:.2f}x as fast as cuBLAS."
    if speedup < 1 / _TOO_CLOSE_TO_CALL:
        return True, f"Use cuBLAS here: it {verb} {1 / speedup:.2f}x as fast as the first config."
    return speedup < 1, f"Either will do: cuBLAS {verb} about as fast as the first config."
