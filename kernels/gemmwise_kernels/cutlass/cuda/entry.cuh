// What a library exports for each of its kernels. library.py mirrors it.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "cutlass/cutlass.h"

namespace gemmwise {

// D = alpha * A @ B + beta * C. Strides count elements, and C lies in memory as D does.
struct Call {
  int64_t m, n, k, batch;
  int64_t lda, ldb, ldd;
  int64_t batch_stride_a, batch_stride_b, batch_stride_d;
  int64_t splits, swizzle, along_m, sms;
  double alpha, beta;
  void const *a, *b, *c;
  void *d, *workspace;
  cudaStream_t stream;
};

// Null is success.
using Error = char const*;

inline Error error_of(cudaError_t status) {
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

inline Error error_of(cutlass::Status status) {
  return status == cutlass::Status::kSuccess ? nullptr : cutlassGetStatusString(status);
}

// One kernel's functions. All but the launch work without a GPU.
struct Entry {
  int64_t shared_bytes;
  Error (*refusal)(Call const&);
  int64_t (*workspace_bytes)(Call const&);
  Error (*launch)(Call const&);
};

template <class Gemm>
Entry entry_of() {
  return {sizeof(typename Gemm::Kernel::SharedStorage), Gemm::refusal, Gemm::workspace_bytes,
          Gemm::launch};
}

}  // namespace gemmwise

#define GEMMWISE_EXPORT(name, Spec)                                                      \
  extern "C" __attribute__((visibility("default"))) void name(gemmwise::Entry* entry) {  \
    *entry = gemmwise::entry_of<gemmwise::Gemm<Spec>>();                                 \
  }
