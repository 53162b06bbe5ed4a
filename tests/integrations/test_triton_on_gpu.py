"""The pruner on a real device, which it detects."""

import pytest
import torch

import gemmwise

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
]


def test_it_prunes_and_launches_a_users_kernel(caplog):
    # Not at the top: without a GPU, Triton must first be imported for its interpreter.
    import triton
    import triton.language as tl

    tiles = [(256, 256, 128), (16, 16, 16), (128, 128, 64), (64, 128, 64), (32, 16, 32)]
    configs = [triton.Config({"BM": m, "BN": n, "BK": k}, num_stages=4) for m, n, k in tiles]

    @triton.autotune(configs, ["M", "N", "K"], gemmwise.triton.pruner(top_k=2, url=""))
    @triton.jit
    def linear(x, w, y, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
        rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
        columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
        total = tl.zeros((BM, BN), tl.float32)
        for start in range(0, K, BK):
            ks = start + tl.arange(0, BK)
            a = tl.load(x + rows * K + ks[None, :], ks[None, :] < K, 0.0)
            b = tl.load(w + columns * K + ks[:, None], ks[:, None] < K, 0.0)
            total = tl.dot(a, b, total)
        tl.store(y + rows * N + columns, total)

    m, n, k = 1024, 2048, 4128
    x, w = (torch.randint(-1, 2, (rows, k), device="cuda").half() for rows in (m, n))
    y = torch.empty(m, n, device="cuda")
    linear[lambda meta: (m // meta["BM"], n // meta["BN"])](x, w, y, m, n, k)

    assert set(linear.configs_timings) == set(configs[2:4])
    assert max(times[0] for times in linear.configs_timings.values()) < float("inf")
    assert torch.equal(y.double(), x.double() @ w.double().T)
    assert [record.message for record in caplog.records if record.name == "gemmwise"] == []
