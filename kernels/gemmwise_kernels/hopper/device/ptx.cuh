// The instructions that the kernel needs. Shared memory is named by 32-bit addresses.
#pragma once

using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

#define FN __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

struct alignas(64) TensorMap {
  char opaque[128];
};

// A cluster's x and y run along the tiles' rows and columns, and its z along K. The CTAs that
// differ only in x and y are "mates": they multicast their loads to each other.
#define SPECIAL_REGISTER(name, ptx) \
  FN u32 name() { u32 value; asm("mov.u32 %0, %%" ptx ";" : "=r"(value)); return value; }
SPECIAL_REGISTER(mate_row, "cluster_ctaid.x")
SPECIAL_REGISTER(mate_column, "cluster_ctaid.y")
SPECIAL_REGISTER(own_split, "cluster_ctaid.z")
SPECIAL_REGISTER(cluster_rows, "cluster_nctaid.x")
SPECIAL_REGISTER(cluster_columns, "cluster_nctaid.y")
SPECIAL_REGISTER(splits, "cluster_nctaid.z")
SPECIAL_REGISTER(own_cluster, "clusterid.x")
SPECIAL_REGISTER(clusters, "nclusterid.x")

FN u32 mates() { return cluster_rows() * cluster_columns(); }

// Tells the compiler that the whole warp has this value, so that it keeps it in one register.
FN u32 uniform(u32 value) { return __shfl_sync(~0u, value, 0); }

FN bool elect_one() {
  u32 is_elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(is_elected));
  return is_elected;
}

FN void sync(u32 id, u32 threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

FN void arrive(u32 id, u32 threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Relaxed, since a release would cost a fence across the whole GPU.
FN void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }
FN void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }
FN void cluster_sync() { cluster_arrive(), cluster_wait(); }

FN u32 in_cta(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

FN void mbarrier_init(u32 barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

FN void mbarrier_arrive(u32 barrier_in_cluster) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier_in_cluster) : "memory");
}

FN void mbarrier_expect(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

FN void mbarrier_wait(u32 barrier, u32 parity) {
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
               "@!p bra again; }" ::"r"(barrier), "r"(parity) : "memory");
}

// For its first phase, and for what other CTAs stored in it.
FN void mbarrier_wait_for_cluster(u32 barrier) {
  asm volatile("{ .reg .pred p; again:"
               "mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%0], 0;"
               "@!p bra again; }" ::"r"(barrier) : "memory");
}

FN void publish_mbarriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
FN void publish_to_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

FN void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// `ctas` has a bit for each CTA that receives the box, or is 0 for this one alone.
FN void tma_load(const TensorMap& map, u32 k, u32 line, u32 to, u32 barrier, u16 ctas) {
#define TMA_LOAD "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
  if (ctas)
    asm volatile(TMA_LOAD ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;"
                 ::"r"(to), "l"(&map), "r"(k), "r"(line), "r"(barrier), "h"(ctas) : "memory");
  else
    asm volatile(TMA_LOAD " [%0], [%1, {%2, %3}], [%4];"
                 ::"r"(to), "l"(&map), "r"(k), "r"(line), "r"(barrier) : "memory");
}

FN void tma_store(const TensorMap& map, u32 n, u32 m, u32 from) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
               "cp.async.bulk.commit_group;" ::"l"(&map), "r"(n), "r"(m), "r"(from) : "memory");
}

FN void await_stores() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

FN void send_four(const float* x, u32 to, u32 barrier) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
               " [%0], {%1, %2, %3, %4}, [%5];"
               ::"r"(to), "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3]), "r"(barrier) : "memory");
}

FN void add_four(float* x, u32 from) {
  float y[4];
  asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(y[0]), "=f"(y[1]), "=f"(y[2]), "=f"(y[3]) : "r"(from));
  UNROLL for (int i = 0; i < 4; ++i) x[i] += y[i];
}

FN void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FN void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING>
FN void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Nothing in global memory may be touched before this.
FN void await_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
FN void let_next_kernel_start() { asm volatile("griddepcontrol.launch_dependents;"); }
