// The kernel's arguments, its shared memory, and its order of tiles.
//
// Rows and columns are the instruction's. The left operand has a line for each row, and the right
// one for each column. They are A and B, or B and A with SWAP.
#pragma once
#include "ptx.cuh"
#include "variant.cuh"

constexpr int ROWS = 64 * BLOCKS * GROUPS;
constexpr int COLUMNS = WIDTH * PARTS;
constexpr int CONSUMERS = GROUPS * TURNS;
constexpr int SUMS = COLUMNS / 2;  // Of one thread, for each block of 64 rows.
constexpr int LINE_BYTES = 128;
constexpr int STAGE_BYTES = (ROWS + COLUMNS) * LINE_BYTES;
// A block leaves in slices of up to 64 columns.
constexpr int SLICES = (COLUMNS + 63) / 64;
constexpr int SLICE_BYTES = (COLUMNS < 64 ? COLUMNS : 64) * LINE_BYTES;

using Sums = float[BLOCKS][SUMS];

// The ids of `sync`. The last two are the first of several, one for each warp group.
enum : u32 { STARTED, RING_IS_FREE, TURN, OWN_GROUP = TURN + 2 };

// `arguments.py` has the same fields.
struct Arguments {
  // Each pair has the usual box, and then the box at the matrix's edge, or of the last slice.
  TensorMap left[2], right[2], out[2];
  const u16* bias;
  float alpha;
  u32 rows, columns;
  u32 left_piece, right_piece;  // The lines that each mate loads for the others.
  u32 stages, k_steps, chunk_steps;
  u32 along_rows, along, across, swizzle;  // Counted in clusters.
  u32 staging, buffers;                    // Where slices wait for TMA, and how many for each group.
};

struct Shared {
  u32 ring;
  FN u32 stage(u32 index) const { return ring + index * STAGE_BYTES; }
  FN u32 full(u32 index) const { return ring + BARRIERS + 8 * index; }
  FN u32 empty(u32 index) const { return full(MOST_STAGES + index); }
  FN u32 summed() const { return full(2 * MOST_STAGES); }
};

// A place in the ring of stages. The parity flips on each lap.
struct Position {
  u32 stage = 0, parity = 0;
  FN void advance(u32 stages) {
    if (++stage == stages) stage = 0, parity ^= 1;
  }
  FN void skip(u32 steps, u32 stages) {
    parity ^= (stage + steps) / stages & 1;
    stage = (stage + steps) % stages;
  }
};

FN u32 count_tiles(const Arguments& a) { return a.along * a.across; }
FN u32 first_step(const Arguments& a) { return own_split() * a.chunk_steps; }
FN u32 count_steps(const Arguments& a) { return min(a.chunk_steps, a.k_steps - first_step(a)); }

struct Corner {
  u32 row, column;
};

// Tiles are visited in bands, so that those which run together share operands in L2.
FN Corner locate(const Arguments& a, u32 tile) {
  const u32 band = tile / (a.swizzle * a.along), within = tile - band * a.swizzle * a.along;
  const u32 width = min(a.swizzle, a.across - band * a.swizzle);
  const u32 along = within / width, across = band * a.swizzle + within - along * width;
  return {((a.along_rows ? along : across) * cluster_rows() + mate_row()) * ROWS,
          ((a.along_rows ? across : along) * cluster_columns() + mate_column()) * COLUMNS};
}
