// Pixels to a padded plane of levels, with -1 for a pixel that is invalid or outside the image.
// The arithmetic is that of `Quantizer`, step for step.
// Given: THREADS, ROWS and COLUMNS (for each thread), Level, BY_EDGES, REFLECT, IS_BYTE.
#include "pixels.cuh"

// One axis of a tile, as `Span`: positions are those of the whole image.
struct Axis {
  i64 size, padded_start, padded_stop, source_start;

  INLINE bool inside(int padded_index, int count) const {
    return padded_start + padded_index >= 0 && padded_start + padded_index + count <= min(size, padded_stop);
  }

  // Where the padded index `first + further` reads the source; -1 for nowhere.
  template <bool INSIDE> INLINE i64 source_index(int first, int further) const {
    i64 position = padded_start + first + further;
    if (INSIDE) return position - source_start;
    if (position >= padded_stop) return -1;
    if (position < 0 || position >= size) {
      if (!REFLECT) return -1;
      const i64 period = max(2 * size - 2, i64(1));
      position = abs(position) % period;
      position = min(position, period - position);
    }
    return position - source_start;
  }
};

// A rule is the edges between the levels, or (lo, hi, shrink, times, over).
INLINE Level level_of(f64 value, const f64* rule, int level_count) {
  if constexpr (BY_EDGES) {
    int below = 0;
    for (int above = level_count - 1; below < above;) {
      const int middle = (below + above) / 2;
      if (rule[middle] < value) below = middle + 1;
      else above = middle;
    }
    return below;
  } else {
    const f64 lo = rule[0], hi = rule[1], shrink = rule[2], times = rule[3], over = rule[4];
    const f64 scaled = (min(max(value, lo), hi) * shrink - lo * shrink) * times / over;
    return min(int(scaled), level_count - 1);
  }
}

struct Arguments {
  Image image;
  Axis slices, rows, columns;
  const f64* rules;
  i64 rule_stride;
  Pitched<Level> levels;
  Extent padded;
  int level_count;
  int* varied;  // null, or a flag for each slice in host memory, which is set if two of its levels are seen to differ
};

typedef Level LevelOfByte[256];

INLINE Level level_at(const Arguments& in, const f64* rule, Pixel pixel, bool valid) {
  if (!valid) return -1;
  if constexpr (IS_BYTE) return shared_memory<LevelOfByte>()[u8(pixel)];
  else return level_of(widen(pixel), rule, in.level_count);
}

// One thread's ROWS x COLUMNS levels. INSIDE: they are known to lie in the image.
template <bool INSIDE> INLINE void quantize_patch(const Arguments& in, const f64* rule, i64 z, int top, int left) {
  // All the loads come first, so that they wait together. Outside the image they read its edge, to no effect.
  Pixel pixels[ROWS][COLUMNS];
  bool valid[ROWS][COLUMNS];
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) {
      const i64 y = in.rows.source_index<INSIDE>(top, r), x = in.columns.source_index<INSIDE>(left, c);
      if (INSIDE) valid[r][c] = in.image.read(z, y, x, pixels[r][c]);
      else
        valid[r][c] = in.image.read(max(z, i64(0)), max(y, i64(0)), max(x, i64(0)), pixels[r][c]) && (z | y | x) >= 0;
    }
  }
  Vector<Level, COLUMNS> levels;
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) levels.at[c] = level_at(in, rule, pixels[r][c], valid[r][c]);
    if (INSIDE || top + r < in.padded.rows)
      *reinterpret_cast<decltype(levels)*>(in.levels.row(blockIdx.z, top + r) + left) = levels;
  }
  // Writes to the host are slow, so only a few threads of some rows of blocks look.
  if (in.varied && threadIdx.x % 16 == 1 && blockIdx.y % (gridDim.y / 8 + 1) == gridDim.y / 16) {
    const int first = level_at(in, rule, pixels[0][0], valid[0][0]), last = levels.at[COLUMNS - 1];
    if (first != last && (first | last) >= 0) in.varied[blockIdx.z] = 1;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) quantize(const Arguments in) {
  const f64* rule = in.rules + blockIdx.z * in.rule_stride;
  if constexpr (IS_BYTE) {
    for (int byte = threadIdx.x; byte < 256; byte += THREADS) {
      shared_memory<LevelOfByte>()[byte] = level_of(Pixel(byte), rule, in.level_count);
    }
    __syncthreads();
  }
  const int left = (blockIdx.x * THREADS + threadIdx.x) * COLUMNS;
  if (left >= in.padded.columns) return;
  const i64 z = in.slices.source_index<false>(blockIdx.z, 0);
  for (int top = blockIdx.y * ROWS; top < in.padded.rows; top += gridDim.y * ROWS) {
    if (z >= 0 && in.columns.inside(left, COLUMNS) && in.rows.inside(top, ROWS))
      quantize_patch<true>(in, rule, z, top, left);
    else quantize_patch<false>(in, rule, z, top, left);
  }
}
