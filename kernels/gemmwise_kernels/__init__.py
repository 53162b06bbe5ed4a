"""Gemmwise's GEMM kernels. Needs the `gpu` extra."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gemmwise_kernels.dispatch.launch import launch
    from gemmwise_kernels.dispatch.matmul import matmul
    from gemmwise_kernels.triton.packing import PackedWeights, pack_int4, pack_mxfp4

__all__ = ["PackedWeights", "launch", "matmul", "pack_int4", "pack_mxfp4"]


def __getattr__(name: str) -> Any:
    # Lazy, so that compile processes start without torch.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from gemmwise_kernels.triton.releases import refuse_old_triton

    refuse_old_triton()
    try:
        home = f"dispatch.{name}" if name in ("launch", "matmul") else "triton.packing"
        module = importlib.import_module(f"{__name__}.{home}")
    except ModuleNotFoundError as error:
        from gemmwise.types.errors import how_to_install

        fix = how_to_install(str(error.name))
        raise ModuleNotFoundError(f"{name} needs {error.name}; {fix}", name=error.name) from None
    value = globals()[name] = getattr(module, name)
    return value
