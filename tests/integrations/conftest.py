from pathlib import Path

import pytest

import gemmwise

USERS = Path(__file__).parent / "users_triton"


@pytest.fixture(scope="module")
def triton():
    """Interpreted, whichever way another test has imported it."""
    import triton
    import triton.language as tl
    from triton.runtime.interpreter import InterpretedFunction

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_INTERPRET", "1")
        patch.syspath_prepend(USERS)
        for name in ("cdiv", "zeros"):
            patch.setattr(tl, name, InterpretedFunction(getattr(tl, name).fn))
        yield triton


@pytest.fixture(scope="module")
def matmuls(triton):
    import matmuls

    return matmuls


@pytest.fixture(scope="module")
def tune(triton, matmuls):
    def tuned(kernel, configs, /, do_bench=matmuls.run_once, **options):
        key = [name for name in "MNK" if name in kernel.arg_names]
        pruner = gemmwise.triton.pruner(**options)
        return triton.autotune(configs, key, pruner, do_bench=do_bench)(kernel)

    return tuned
