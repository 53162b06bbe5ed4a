// D = activation(alpha * sums + bias), stored by TMA a slice at a time.
#pragma once
#include "consumer.cuh"

namespace activations {
FN float none(float x) { return x; }
FN float relu(float x) { return x < 0 ? 0 : x; }  // Not max, which would turn NaN into zero.
FN float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }
FN float silu(float x) { return x * sigmoid(x); }
FN float gelu(float x) { return 0.5f * x * (1 + erff(x * 0.70710678f)); }
FN float gelu_tanh(float x) { return x * sigmoid((x + x * x * x * 0.044715f) * 1.59576912f); }
FN float tanh(float x) { return tanhf(x); }
}  // namespace activations

FN float finish(float x, const Arguments& a, u32 n) {
  if (ALPHA) x *= a.alpha;
  if (BIAS) {
    const u16 bits = __ldg(a.bias + min(n, (SWAP ? a.rows : a.columns) - 1));
    float bias;
    asm("cvt.f32." TYPE " %0, %1;" : "=f"(bias) : "h"(bits));
    x += bias;
  }
  return activations::ACTIVATION(x);
}

FN u32 pack(float low, float high) {
  u32 pair;
  asm("cvt.rn." TYPE "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// Writes a slice as D has it, which with SWAP is transposed. Lines of 128 bytes are swizzled.
FN void stage_slice(const float* sums, int width, Corner corner, u32 to, const Arguments& a,
                    Thread thread) {
  const u32 warp = thread.warp, lane = thread.lane;
  // A thread has two sums in each 8 x 8 matrix. One instruction writes two or four matrices.
  UNROLL for (int column = 0; column < 64; column += 16) {
    if (column >= width) continue;
    const int matrices = column + 8 < width ? 4 : 2;
    u32 pairs[4];
    UNROLL for (int matrix = 0; matrix < 4; ++matrix) {
      if (matrix >= matrices) continue;
      const float* x = sums + column / 2 + 2 * matrix;
      const u32 n = SWAP ? corner.row + 16 * warp + matrix % 2 * 8 + lane / 4
                         : corner.column + column + matrix / 2 * 8 + lane % 4 * 2;
      pairs[matrix] = pack(finish(x[0], a, n), finish(x[1], a, n + !SWAP));
    }
    const u32 line = SWAP ? column + lane / 16 * 8 + lane % 8 : 16 * warp + lane % 16;
    const u32 chunk = SWAP ? 2 * warp + lane / 8 % 2 : column / 8 + lane / 16;
    const u32 address = to + (SWAP || width == 64 ? line * LINE_BYTES + (chunk ^ lane % 8) * 16
                                                  : line * width * 2 + chunk * 16);
    if (matrices == 4)
      asm volatile("stmatrix.sync.aligned.m8n8.x4" TRANSPOSE ".shared.b16 [%0], {%1, %2, %3, %4};"
                   ::"r"(address), "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                   : "memory");
    else
      asm volatile("stmatrix.sync.aligned.m8n8.x2" TRANSPOSE ".shared.b16 [%0], {%1, %2};"
                   ::"r"(address), "r"(pairs[0]), "r"(pairs[1]) : "memory");
  }
}

// `held` has a bit for each slice to store. `used` counts the buffers that TMA may be reading.
FN void store_tile(const Sums& sums, u32 held, Corner tile, u32& used, const Arguments& a,
                   Shared shared, Thread thread) {
  UNROLL for (int index = 0; index < BLOCKS * SLICES; ++index) {
    const int block = index / SLICES, column = index % SLICES * 64;
    const int width = COLUMNS - column < 64 ? COLUMNS - column : 64;
    const Corner corner = {tile.row + thread.first_row() + 64 * block, tile.column + column};
    if (!(held >> index & 1) || corner.row >= a.rows || corner.column >= a.columns) continue;
    if (used == a.buffers) {
      if (thread.leads_group()) await_stores();
      sync(OWN_GROUP + thread.group, 128);
      used = 0;
    }
    const u32 buffer = shared.ring + a.staging + (thread.group * a.buffers + used++) * SLICE_BYTES;
    stage_slice(sums[block] + column / 2, width, corner, buffer, a, thread);
    publish_to_tma();
    sync(OWN_GROUP + thread.group, 128);
    if (thread.leads_group())
      tma_store(a.out[width < 64], SWAP ? corner.row : corner.column,
                SWAP ? corner.column : corner.row, buffer);
  }
}
