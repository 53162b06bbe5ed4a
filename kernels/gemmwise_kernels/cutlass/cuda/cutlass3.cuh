// A CUTLASS 3 kernel for Hopper, from the types and numbers in a Spec.
#pragma once

#include <type_traits>

#include "entry.cuh"

// CUTLASS's headers need this order.
#include "cute/tensor.hpp"
#include "cutlass/epilogue/collective/collective_builder.hpp"
#include "cutlass/gemm/collective/collective_builder.hpp"
#include "cutlass/gemm/device/gemm_universal_adapter.h"
#include "cutlass/gemm/kernel/gemm_universal.hpp"

namespace gemmwise {

// The builder for operands that pass through registers takes its count from `bytes`.
template <int count>
struct Stages : cutlass::gemm::collective::StageCount<count> {
  static constexpr int bytes = count;
};

template <class Spec>
struct Gemm {
  using Tile = cute::Shape<cute::Int<Spec::tile_m>, cute::Int<Spec::tile_n>, cute::Int<Spec::tile_k>>;
  using Cluster = cute::Shape<cute::Int<Spec::cluster_m>, cute::Int<Spec::cluster_n>, cute::_1>;

  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Tile, Cluster,
      cutlass::epilogue::collective::EpilogueTileAuto,
      typename Spec::Accumulator, typename Spec::Scalar,
      typename Spec::C, typename Spec::LayoutD, Spec::alignment_d,
      typename Spec::D, typename Spec::LayoutD, Spec::alignment_d,
      typename Spec::EpilogueSchedule>::CollectiveOp;

  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp,
      typename Spec::A, typename Spec::LayoutA, Spec::alignment_a,
      typename Spec::B, typename Spec::LayoutB, Spec::alignment_b,
      typename Spec::Accumulator, Tile, Cluster, Stages<Spec::stages>,
      typename Spec::Schedule>::CollectiveOp;

  using Kernel = cutlass::gemm::kernel::GemmUniversal<
      cute::Shape<int, int, int, int>, Mainloop, Epilogue,
      std::conditional_t<Spec::divides_k, cutlass::gemm::StreamKScheduler, void>>;
  using Device = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;

  static Error refusal(Call const& call) { return error_of(Device::can_implement(arguments(call))); }

  static int64_t workspace_bytes(Call const& call) {
    return Device::get_workspace_size(arguments(call));
  }

  // A divided K starts from cleared barriers, so every launch initializes.
  static Error launch(Call const& call) {
    return error_of(Device().run(arguments(call), call.workspace, call.stream));
  }

 private:
  static typename Device::Arguments arguments(Call const& call) {
    typename Device::Arguments given{};
    given.mode = cutlass::gemm::GemmUniversalMode::kGemm;
    given.problem_shape = {int(call.m), int(call.n), int(call.k), int(call.batch)};

    auto& mainloop = given.mainloop;
    mainloop.ptr_A = static_cast<decltype(mainloop.ptr_A)>(call.a);
    mainloop.ptr_B = static_cast<decltype(mainloop.ptr_B)>(call.b);
    set_stride(mainloop.dA, call.lda, call.batch_stride_a);
    set_stride(mainloop.dB, call.ldb, call.batch_stride_b);

    auto& epilogue = given.epilogue;
    epilogue.thread.alpha = typename Spec::Scalar(call.alpha);
    epilogue.thread.beta = typename Spec::Scalar(call.beta);
    epilogue.ptr_C = static_cast<decltype(epilogue.ptr_C)>(call.c);
    epilogue.ptr_D = static_cast<typename Spec::D*>(call.d);
    set_stride(epilogue.dC, call.ldd, call.batch_stride_d);
    set_stride(epilogue.dD, call.ldd, call.batch_stride_d);

    // CTAs that share a tile wait for each other, so the grid must not exceed what is resident.
    static int const resident_clusters = count_resident_clusters();
    given.hw_info.sm_count = int(call.sms);
    given.hw_info.max_active_clusters = resident_clusters;

    auto& scheduler = given.scheduler;
    using Raster = decltype(scheduler.raster_order);
    scheduler.raster_order = call.along_m ? Raster::AlongM : Raster::AlongN;
    scheduler.max_swizzle_size = int(call.swizzle);
    if constexpr (Spec::divides_k) {
      using Mode = decltype(scheduler.decomposition_mode);
      scheduler.splits = int(call.splits);
      scheduler.decomposition_mode = call.splits > 1 ? Mode::SplitK : Mode::StreamK;
    }
    return given;
  }

  // The layout fixes one of a matrix's two strides at 1. The other is its leading dimension.
  template <class Stride>
  static void set_stride(Stride& stride, int64_t ld, int64_t batch_stride) {
    constexpr int leading = cute::is_static<decltype(cute::get<0>(Stride{}))>::value ? 1 : 0;
    cute::get<leading>(stride) = ld;
    cute::get<2>(stride) = batch_stride;
  }

  // 0, as without a GPU, leaves the count to CUTLASS's rule of thumb.
  static int count_resident_clusters() {
    if constexpr (Spec::cluster_m * Spec::cluster_n == 1) {
      return 0;
    } else {
      int count = cutlass::KernelHardwareInfo::query_device_max_active_clusters(
          dim3(Spec::cluster_m, Spec::cluster_n, 1), Kernel::MaxThreadsPerBlock,
          reinterpret_cast<void const*>(cutlass::device_kernel<Kernel>));
      cudaGetLastError();  // Or the launch would report a failed query as its own failure.
      return count;
    }
  }
};

}  // namespace gemmwise
