// A CUTLASS 2 kernel with a row-major output, from the types and numbers in a Spec.
#pragma once

#include <algorithm>
#include <type_traits>

#include "entry.cuh"

#include "cutlass/device_kernel.h"
#include "cutlass/epilogue/thread/linear_combination.h"
#include "cutlass/gemm/kernel/default_gemm_universal.h"
#include "cutlass/reduction/device/reduce_split_k.h"
#include "cutlass/reduction/thread/reduction_operators.h"

namespace gemmwise {

// CUTLASS's own device class fixes the swizzle when it is compiled, so this launches the kernel.
template <class Spec>
struct Gemm {
  using Accumulator = typename Spec::Accumulator;
  using Scalar = typename Spec::Scalar;
  template <class Element, int count>
  using Scaling = cutlass::epilogue::thread::LinearCombination<Element, count, Accumulator, Scalar>;

  // Out of place, the kernel stores partial sums, and a second one adds them up into D.
  using Stored = std::conditional_t<Spec::out_of_place, Accumulator, typename Spec::D>;
  static constexpr int stored_count = std::min<int>(Spec::alignment_d, 16 / sizeof(Stored));

  using Kernel = typename cutlass::gemm::kernel::DefaultGemmUniversal<
      typename Spec::A, typename Spec::LayoutA, cutlass::ComplexTransform::kNone, Spec::alignment_a,
      typename Spec::B, typename Spec::LayoutB, cutlass::ComplexTransform::kNone, Spec::alignment_b,
      Stored, cutlass::layout::RowMajor, Accumulator, typename Spec::Unit, typename Spec::Arch,
      cutlass::gemm::GemmShape<Spec::tile_m, Spec::tile_n, Spec::tile_k>,
      cutlass::gemm::GemmShape<Spec::warp_m, Spec::warp_n, Spec::warp_k>,
      cutlass::gemm::GemmShape<Spec::instr_m, Spec::instr_n, Spec::instr_k>,
      Scaling<Stored, stored_count>,
      std::conditional_t<Spec::stream_k, cutlass::gemm::threadblock::ThreadblockSwizzleStreamK,
                         cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<8>>,
      Spec::stages, typename Spec::Operator>::GemmKernel;

  static Error refusal(Call const& call) {
    if (call.batch > 1 && (call.splits > 1 || Spec::out_of_place)) return "A batch cannot split K";
    auto params = parameters(call);
    dim3 grid = grid_of(params);
    if (std::max(grid.y, grid.z) > 65535) return "The grid is too large";
    return error_of(Kernel::can_implement(arguments(call)));
  }

  static int64_t workspace_bytes(Call const& call) { return parameters(call).get_workspace_size(); }

  static Error launch(Call const& call) {
    auto params = parameters(call);
    if (!Spec::out_of_place && params.get_workspace_size()) {
      if (Error error = error_of(params.init_workspace(call.workspace, call.stream))) return error;
    }
    cutlass::Kernel2<Kernel>
        <<<grid_of(params), Kernel::kThreadCount, shared_bytes, call.stream>>>(params);
    if (Error error = error_of(cudaGetLastError())) return error;
    if constexpr (Spec::out_of_place) {
      return add_up(call, params.grid_tiled_shape.k());
    } else {
      return nullptr;
    }
  }

 private:
  static constexpr int shared_bytes = sizeof(typename Kernel::SharedStorage);

  static typename Kernel::Arguments arguments(Call const& call) {
    using Mode = cutlass::gemm::GemmUniversalMode;
    cutlass::gemm::GemmCoord size(int(call.m), int(call.n), int(call.k));
    if constexpr (Spec::out_of_place) {
      return {Mode::kGemmSplitKParallel, size, int(call.splits), {Scalar(1), Scalar(0)},
              call.a, call.b, call.workspace, call.workspace,
              0, 0, call.m * call.n, call.m * call.n,
              call.lda, call.ldb, call.n, call.n};
    } else {
      // One argument counts either the batches or the splits, as the mode says.
      bool batched = call.batch > 1;
      return {batched ? Mode::kBatched : Mode::kGemm, size, int(batched ? call.batch : call.splits),
              {Scalar(call.alpha), Scalar(call.beta)},
              call.a, call.b, call.c ? call.c : call.d, call.d,
              call.batch_stride_a, call.batch_stride_b, call.batch_stride_d, call.batch_stride_d,
              call.lda, call.ldb, call.ldd, call.ldd};
    }
  }

  static typename Kernel::Params parameters(Call const& call) {
    static int const occupancy = claim_shared_memory();
    typename Kernel::Params params(arguments(call), int(call.sms), occupancy);
    if constexpr (!Spec::stream_k) {
      while ((1 << params.swizzle_log_tile) > call.swizzle) --params.swizzle_log_tile;
    }
    return params;
  }

  static dim3 grid_of(typename Kernel::Params const& params) {
    if constexpr (Spec::stream_k) {
      return params.get_grid_dims();
    } else {
      auto tiles = params.grid_tiled_shape;
      int width = 1 << params.swizzle_log_tile;
      return dim3(tiles.m() * width, (tiles.n() + width - 1) / width, tiles.k());
    }
  }

  // Gives the CTAs that an SM holds. A failure here shows again in the launch.
  static int claim_shared_memory() {
    int ctas = 0;
    auto kernel = cutlass::Kernel2<Kernel>;
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&ctas, kernel, Kernel::kThreadCount, shared_bytes);
    cudaGetLastError();
    return std::max(ctas, 1);
  }

  static Error add_up(Call const& call, int splits) {
    using D = typename Spec::D;
    using Sum = cutlass::reduction::device::ReduceSplitK<cutlass::reduction::kernel::ReduceSplitK<
        cutlass::MatrixShape<4, 32 * stored_count>, Scaling<D, stored_count>,
        cutlass::reduction::thread::ReduceAdd<Accumulator, Accumulator, stored_count>>>;
    cutlass::layout::RowMajor dense(call.n), output(call.ldd);
    typename Sum::Arguments given(
        {int(call.m), int(call.n)}, splits, size_t(call.m * call.n),
        {static_cast<Accumulator*>(call.workspace), dense}, {static_cast<D*>(call.d), output},
        {static_cast<D*>(const_cast<void*>(call.c ? call.c : call.d)), output},
        {Scalar(call.alpha), Scalar(call.beta)});
    return error_of(Sum()(given, nullptr, call.stream));
  }
};

}  // namespace gemmwise
