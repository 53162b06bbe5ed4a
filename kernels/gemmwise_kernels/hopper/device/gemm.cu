// One warp group loads operands by TMA into a ring of stages, and the others multiply them.
//
// GROUPS warp groups divide a tile's rows. With TURNS of 2, two groups instead take whole tiles in
// turn, so that one multiplies while the other stores.
#include "epilogue.cuh"
#include "producer.cuh"

constexpr int THREADS = 128 * (CONSUMERS + 1);
// The consumers take the producer's registers if their sums need more than an equal share.
constexpr bool BORROWS = BLOCKS * SUMS + 48 > 65536 / THREADS;
constexpr int PRODUCER_REGISTERS = CONSUMERS > 2 ? 32 : 40;
constexpr int CONSUMER_REGISTERS = CONSUMERS > 2 ? 160 : 232;

FN void consume(const Arguments& a, Shared shared, Thread thread) {
  const u32 steps = count_steps(a), turn = TURNS > 1 ? thread.group : 0;
  const Releaser release(shared, thread.lane);
  Position at;
  if (turn) at.skip(steps, a.stages);
  u32 used_buffers = 0;
  for (u32 tile = own_cluster() + turn * clusters(); tile < count_tiles(a);
       tile += TURNS * clusters()) {
    const Corner corner = locate(a, tile);
    if (TURNS > 1 && tile != own_cluster()) sync(TURN + turn, 256);

    // A group whose rows lie outside D only passes the stages on.
    const bool is_inside = corner.row + thread.first_row() < a.rows && corner.column < a.columns;
    NO_UNROLL for (u32 step = is_inside ? steps : 0; step < steps; ++step, at.advance(a.stages)) {
      mbarrier_wait(shared.full(at.stage), at.parity);
      release(at.stage);
    }
    Sums sums;
    // The first product overwrites them.
    UNROLL for (auto& block : sums) UNROLL for (float& sum : block) asm volatile("" : "=f"(sum));
    const u32 last_stage =
        multiply_tile(sums, a, shared, at, release, thread.first_row(), is_inside ? steps : 0);
    if (TURNS > 1 && tile + clusters() < count_tiles(a)) arrive(TURN + 1 - turn, 256);
    wgmma_wait<0>();
    // Keeps every use of the sums behind that wait.
    UNROLL for (auto& block : sums)
      UNROLL for (float& sum : block) asm volatile("" : "+f"(sum)::"memory");
    if (is_inside) release(last_stage);
    if (TURNS > 1) at.skip(steps, a.stages);

    // A CTA with a single tile reuses the ring, once everyone has finished with it.
    u32 held = ~0u;
    if (TURNS == 1 && splits() > 1) {
      cluster_sync();
      held = add_splits(sums, shared, thread);
    } else if (TURNS == 1 && a.staging == 0) {
      sync(RING_IS_FREE, 128 * GROUPS);
    }
    store_tile(sums, held, corner, used_buffers, a, shared, thread);
  }
  __syncwarp();
  if (TURNS == 1 && splits() > 1) cluster_wait();
  if (thread.leads_group()) await_stores();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gemmwise_hopper(const __grid_constant__ Arguments a) {
  extern __shared__ __align__(1024) char memory[];
  const Shared shared = {uniform(__cvta_generic_to_shared(memory))};
  const Thread thread = {uniform(threadIdx.x / 128), uniform(threadIdx.x / 32 % 4),
                         threadIdx.x % 32};
  if (thread.group == CONSUMERS) {
    if (BORROWS) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(PRODUCER_REGISTERS));
    produce(a, shared, thread.warp);
    return;
  }
  await_start();
  if (BORROWS) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(CONSUMER_REGISTERS));
  await_previous_kernel();
  let_next_kernel_start();
  consume(a, shared, thread);
}
