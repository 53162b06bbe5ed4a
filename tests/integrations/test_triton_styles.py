"""What the pruner makes of kernels whose arguments alone would mislead it."""

import re
from types import SimpleNamespace

import pytest
import torch

import gemmwise

S = 4096
WIDE, SQUARE, SMALL = (128, 256, 64, 3, 8), (128, 128, 64, 3, 8), (32, 32, 32, 2, 2)


@pytest.fixture(scope="module")
def styles(triton):
    import styles

    return styles


@pytest.fixture
def launch(tune, matmuls, caplog):
    """Gives the rows that are timed, and what is logged. The kernel itself does not run."""

    def launched(kernel, *arguments, knobs=({},), pruning=None, **options):
        idle = SimpleNamespace(fn=kernel.fn, arg_names=kernel.arg_names, run=lambda *_, **__: None)
        configs = [matmuls.config(*row, **more) for row in (WIDE, SQUARE, SMALL) for more in knobs]
        tuned = tune(idle, configs, **{"top_k": 1, "gpu": "h100"} | (pruning or {}))
        caplog.clear()
        with caplog.at_level("INFO", "gemmwise"):
            tuned[(1,)](*arguments, **options)
        [message] = caplog.messages
        return list(map(matmuls.sizes, matmuls.survivors(tuned))), message

    return launched


def t(*shape, dtype=torch.float16):
    return torch.empty(shape, dtype=dtype, device="meta")


def test_a_kernel_that_makes_its_own_descriptors(launch, styles):
    arguments = styles.own_descriptors, t(S, S), t(S, S), t(S, S), S, S, S
    assert launch(*arguments)[1].startswith(
        "Gemmwise takes own_descriptors for a persistent kernel, computing 4096x4096x4096 HSH TN "
        "on H100_SXM, and keeps 1 of 3: persistent 128x256x64"
    )
    assert "for a tiled kernel" in launch(*arguments, TMA=False)[1]
    assert "a persistent or tiled" in launch(*arguments, knobs=({"TMA": 1}, {"TMA": 0}))[1]
    assert "for a tma kernel" in launch(*arguments, pruning={"kernel": "tma"})[1]


def test_a_gate_and_up_get_the_tile_that_is_half_as_wide(launch, styles):
    arguments = styles.gated, t(S, 2048), t(S, 2048), t(S, 2048), t(S, S), S, S, 2048
    rows, message = launch(*arguments)
    assert rows == [SQUARE]
    assert "with 2 accumulators side by side, computing 4096x8192x2048 HSH TN" in message
    rows, message = launch(*arguments, GATED=False)
    assert rows == [WIDE] and "kernel, computing 4096x4096x2048" in message


def test_accumulators_that_share_their_zeros_count_and_a_narrow_one_does_not(launch, styles):
    arguments = styles.shared_zeros, t(S, 2048), t(S, 2048), t(S, S), S, S, 2048
    assert "with 3 accumulators" in launch(*arguments, RANK=0)[1]
    assert "kernel, computing 4096x4096x2048" in launch(*arguments, RANK=128)[1]


def test_a_square_b_that_tma_loads_and_nothing_transposes_is_k_by_n(launch, styles):
    _, message = launch(styles.untransposed, t(S, S), t(S, S), t(S, S), S, S, S)
    assert "a tma kernel, computing 4096x4096x4096 HSH TT" in message


def test_swizzles_of_one_tile_share_a_place(launch, styles):
    arguments = styles.halves, t(S, S), t(S, S), t(S, S), S, S, S
    rows, _ = launch(*arguments, knobs=({"GROUP_M": 1}, {"GROUP_M": 8}), pruning={"top_k": 2})
    assert rows == [WIDE, SQUARE]


def test_a_pruned_gate_and_up_is_right(tune, matmuls, styles):
    configs = [matmuls.config(side, side, 32, 2, 4) for side in (16, 32)]
    x, w1, w3 = (torch.randint(-1, 2, (32, 64)).float() for _ in range(3))
    out, kernel = torch.empty(32, 32), tune(styles.gated, configs, top_k=1)
    kernel[lambda meta: ((32 // meta["BLOCK_SIZE_M"]) ** 2,)](x, w1, w3, out, 32, 32, 64)
    assert len(matmuls.survivors(kernel)) == 1
    assert torch.equal(out, (x @ w1.T) * (x @ w3.T))


def test_what_a_tensor_is_used_for_counts_above_its_name(launch, styles):
    from triton.tools.tensor_descriptor import TensorDescriptor

    shapes = (2, 512, 1024), (S, 1024), (S, 1024), (2, 512, S)
    described = (TensorDescriptor.from_tensor(t(*each), [1] * len(each)) for each in shapes)
    _, message = launch(styles.gated_descriptors, *described, 1024)
    assert "a tma kernel with 2 accumulators side by side, computing 1024x8192x1024" in message


def test_a_tile_in_halves_and_a_scaled_step_are_one_accumulator(launch, styles):
    _, message = launch(styles.halves, t(64, 512), t(512, S), t(64, S), 64, S, 512)
    assert "tiled kernel, computing 64x4096x512 HSH TT" in message
    tensors = t(64, 512), t(S, 512), t(64, S), t(64, S), t(8)
    _, message = launch(styles.scaled_and_swapped, *tensors, 64, S, 512)
    assert "tiled kernel, computing 64x4096x512 HSH TN" in message


def test_sizes_in_the_gpus_memory_are_asked_for_together(launch, styles):
    arguments = styles.grouped, *[t(4, dtype=torch.int64)] * 4, 4
    rows, message = launch(*arguments)
    assert rows == [WIDE, SQUARE, SMALL]
    assert re.search(r"find m .*, n .*, k .*'a': 'group_a_ptrs'.* in `problem`", message)
    problem = gemmwise.Problem(S, S, S, batch=4, precision="fp16", layout="TT")
    assert launch(*arguments, pruning={"problem": problem})[0] == [WIDE]


@pytest.fixture
def compiled(triton, tune, matmuls, monkeypatch):
    """The rows that torch.compile is left with."""
    from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table

    def rows(kernel, arguments, **options):
        def backend(graph, inputs):
            [number] = (n.kwargs["kernel_idx"] for n in graph.graph.nodes if "grid" in n.kwargs)
            found.extend(map(matmuls.sizes, kernel_side_table.get_kernel(number).configs))
            return lambda *inputs: ()

        found, configs = [], tuple(matmuls.config(*row) for row in (WIDE, SQUARE, SMALL))
        tuned = tune(triton.JITFunction(kernel.fn), configs, None, top_k=1, gpu="h100", **options)
        torch.compiler.reset()
        launch = lambda *tensors: tuned[(1,)](*tensors, S, S, S)  # noqa: E731
        torch.compile(launch, backend=backend, fullgraph=True, dynamic=False)(*arguments)
        return found

    monkeypatch.setattr("torch.utils._triton.has_triton", lambda **_: True)
    return rows


def test_torch_compile_sees_the_source_too_and_keeps_a_spare_where_it_may_not_fit(compiled, styles):
    tensors = [torch.empty(S, S, dtype=torch.float16) for _ in range(4)]
    assert compiled(styles.gated, tensors) == [SQUARE]
    assert compiled(styles.own_descriptors, tensors[:3]) == [WIDE, SQUARE]


@pytest.mark.parametrize("options", [{"names": {"a": "no"}}, {"problem": lambda args: args["no"]}])
def test_no_mistake_fails_a_compile(compiled, styles, caplog, options):
    tensors = [torch.empty(S, S, dtype=torch.float16) for _ in range(4)]
    assert compiled(styles.gated, tensors, **options) == [WIDE, SQUARE, SMALL]
    assert sum("times every config" in message for message in caplog.messages) == 1
