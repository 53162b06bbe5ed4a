// The warp groups that multiply, and that add up the parts of a split K.
#pragma once
#include "layout.cuh"

struct Thread {
  u32 group, warp, lane;
  FN u32 in_group() const { return 32 * warp + lane; }
  FN bool leads_group() const { return in_group() == 0; }
  FN u32 first_row() const { return group % GROUPS * BLOCKS * 64; }
};

// Each warp tells every mate when it has read a stage.
struct Releaser {
  u32 barriers;
  bool takes_part;
  FN Releaser(Shared shared, u32 lane)
      : barriers(in_cta(shared.empty(0), own_split() * mates() + min(lane, mates() - 1))),
        takes_part(lane < mates()) {}
  FN void operator()(u32 stage) const {
    if (takes_part) mbarrier_arrive(barriers + 8 * stage);
  }
};

// 128-byte swizzling, with 1,024 bytes from one group of eight lines to the next.
FN u64 matrix_descriptor(u32 address_over_16) {
  return 1ull << 62 | 64ull << 32 | address_over_16;
}

// Returns the last stage, which the products may still be reading.
FN u32 multiply_tile(Sums& sums, const Arguments& a, Shared shared, Position& at,
                     const Releaser& release, u32 first_row, u32 steps) {
  constexpr int LINE = LINE_BYTES / 16;
  u32 previous = 0;
  NO_UNROLL for (u32 step = 0; step < steps; ++step, at.advance(a.stages)) {
    mbarrier_wait(shared.full(at.stage), at.parity);
    // The address's upper bits name the CTA.
    const u32 stage = ((shared.ring & 0x3FFFF) + at.stage * STAGE_BYTES) / 16;
    wgmma_fence();
    UNROLL for (int k = 0; k < 4; ++k) {
      UNROLL for (int block = 0; block < BLOCKS; ++block)
        UNROLL for (int part = 0; part < PARTS; ++part)
          wgmma(sums[block] + part * WIDTH / 2,
                matrix_descriptor(stage + 2 * k + (first_row + 64 * block) * LINE),
                matrix_descriptor(stage + 2 * k + (ROWS + part * WIDTH) * LINE), k ? 1 : step);
      // Issuing a product blocks, so the last stage is released half-way through this one.
      if (k == 1) {
        wgmma_commit();
        wgmma_wait<1>();
        if (step) release(previous);
        wgmma_fence();
      }
    }
    wgmma_commit();
    previous = at.stage;
  }
  return previous;
}

// Each slice belongs to one CTA of the split. The others send it their sums, through the free
// ring, and it adds them in a fixed order. Returns a bit for each slice that this group then holds.
FN u32 add_splits(Sums& sums, Shared shared, Thread thread) {
  constexpr int PART_BYTES = 2 * SLICE_BYTES, QUAD_BYTES = 128 * 16;
  const u32 others = splits() - 1;
  u32 held = 0, expected_bytes = 0, inboxes[BLOCKS * SLICES];
  UNROLL for (int index = 0; index < BLOCKS * SLICES; ++index) {
    const int first = index % SLICES * 32, quads = min(SUMS - first, 32) / 4;
    const u32 slice = thread.group * BLOCKS * SLICES + index;
    const u32 nth = slice / splits(), owner = slice - nth * splits();
    inboxes[index] = shared.ring + nth * others * PART_BYTES + thread.in_group() * 16;
    if (owner == own_split()) {
      held |= 1 << index, expected_bytes += others * quads * QUAD_BYTES;
      continue;
    }
    const u32 rank = owner * mates() + mate_column() * cluster_rows() + mate_row();
    const u32 sender = own_split() - (own_split() > owner);
    const u32 to = in_cta(inboxes[index] + sender * PART_BYTES, rank);
    const u32 barrier = in_cta(shared.summed(), rank);
    UNROLL for (int quad = 0; quad < 8; ++quad)
      if (first + 4 * quad < SUMS)
        send_four(sums[index / SLICES] + first + 4 * quad, to + quad * QUAD_BYTES, barrier);
  }
  if (thread.leads_group()) mbarrier_expect(shared.summed(), expected_bytes);
  __syncwarp();
  mbarrier_wait_for_cluster(shared.summed());
  // The matching wait keeps each CTA alive until all that it sent has arrived.
  cluster_arrive();

  UNROLL for (int index = 0; index < BLOCKS * SLICES; ++index) {
    const int first = index % SLICES * 32;
    if (held >> index & 1)
      NO_UNROLL for (u32 sender = 0; sender < others; ++sender)
        UNROLL for (int quad = 0; quad < 8; ++quad)
          if (first + 4 * quad < SUMS)
            add_four(sums[index / SLICES] + first + 4 * quad,
                     inboxes[index] + sender * PART_BYTES + quad * QUAD_BYTES);
  }
  return held;
}
