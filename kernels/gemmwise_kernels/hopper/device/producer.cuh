// The warp group that loads. One thread of it does nearly all the work.
#pragma once
#include "layout.cuh"

// The consumers, the warp that loads, and the warp that sets up the barriers.
constexpr int STARTING_THREADS = 128 * CONSUMERS + 64;

FN void await_start() {
  sync(STARTED, STARTING_THREADS);
  if (mates() > 1) cluster_sync();
}

FN void set_up_barriers(const Arguments& a, Shared shared) {
  if (elect_one()) {
    NO_UNROLL for (u32 stage = 0; stage < a.stages; ++stage) {
      mbarrier_init(shared.full(stage), 1);
      mbarrier_init(shared.empty(stage), 4 * GROUPS * mates());
    }
    mbarrier_init(shared.summed(), GROUPS);
    publish_mbarriers();
    publish_to_tma();
  }
  __syncwarp();
  arrive(STARTED, STARTING_THREADS);
  if (mates() > 1) cluster_sync();
}

FN u32 count_inside(u32 start, u32 length, u32 size) {
  return min(length, size - min(start, size));
}

FN void load_tiles(const Arguments& a, Shared shared) {
  const u32 first_mate = own_split() * mates();
  u32 left_ctas = 0, right_ctas = 0;
  if (cluster_columns() > 1)
    NO_UNROLL for (u32 column = 0; column < cluster_columns(); ++column)
      left_ctas |= 1 << (first_mate + mate_row() + column * cluster_rows());
  if (cluster_rows() > 1)
    right_ctas = ((1 << cluster_rows()) - 1) << (first_mate + mate_column() * cluster_rows());
  const u32 left_skip = mate_column() * a.left_piece, right_skip = mate_row() * a.right_piece;
  const u32 k_start = 64 * first_step(a), k_end = k_start + 64 * count_steps(a);

  u32 tile = own_cluster();
  Corner corner = locate(a, tile);
  // Keeps those divisions ahead of the waits, where they cost nothing.
  asm volatile("" : "+r"(corner.row), "+r"(corner.column));
  await_start();
  if (!elect_one()) return;
  await_previous_kernel();

  Position at;
  while (true) {
    // TMA fills lines past the edge several times slower than it loads real ones, so it is never
    // asked for them. What the stage holds there reaches only sums that are not stored.
    const u32 lines =
        count_inside(corner.row, ROWS, a.rows) + count_inside(corner.column, COLUMNS, a.columns);
    const u32 row = corner.row + left_skip, column = corner.column + right_skip;
    const u32 left_lines = count_inside(row, a.left_piece, a.rows);
    const u32 right_lines = count_inside(column, a.right_piece, a.columns);
    const TensorMap& left = a.left[left_lines < a.left_piece];
    const TensorMap& right = a.right[right_lines < a.right_piece];
    NO_UNROLL for (u32 k = k_start; k < k_end; k += 64, at.advance(a.stages)) {
      const u32 stage = shared.stage(at.stage), full = shared.full(at.stage);
      mbarrier_wait(shared.empty(at.stage), at.parity ^ 1);
      if (left_lines) tma_load(left, k, row, stage + left_skip * LINE_BYTES, full, left_ctas);
      if (right_lines)
        tma_load(right, k, column, stage + (ROWS + right_skip) * LINE_BYTES, full, right_ctas);
      mbarrier_expect(full, lines * LINE_BYTES);
    }
    if ((tile += clusters()) >= count_tiles(a)) break;
    corner = locate(a, tile);
  }

  // The CTA must not end while its mates still arrive on its barriers.
  NO_UNROLL for (u32 count = 0; mates() > 1 && count < a.stages; ++count, at.advance(a.stages))
    mbarrier_wait(shared.empty(at.stage), at.parity ^ 1);
}

FN void produce(const Arguments& a, Shared shared, u32 warp) {
  if (warp == 0) {
    load_tiles(a, shared);
  } else if (warp == 1) {
    set_up_barriers(a, shared);
  } else if (elect_one()) {
    prefetch(a.left[warp - 2]), prefetch(a.right[warp - 2]), prefetch(a.out[warp - 2]);
  }
}
