// Pixels to a padded plane of levels, with -1 for a pixel that is invalid or outside the image.
// The arithmetic is that of `quantize.py`, step for step.
// Given: THREADS, ROWS and COLUMNS (for each thread), Level, BY_EDGES, REFLECT, IS_BYTE.
#include "pixels.cuh"

// One axis of a tile, as `tiling.Span`: positions are those of the whole image.
struct Axis {
  i64 size, padded_start, padded_stop, source_start;

  // Where a padded index reads the source; -1 for nowhere.
  INLINE i64 source_index(int padded_index) const {
    i64 position = padded_start + padded_index;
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
  Axis rows, columns;
  const f64* rules;
  i64 rule_stride;
  Pitched<Level> levels;
  Extent padded;
  int level_count;
};

extern "C" __global__ void __launch_bounds__(THREADS) quantize(const Arguments in) {
  const int plane = blockIdx.z, level_count = in.level_count;
  const Extent padded = in.padded;
  const f64* __restrict__ rule = in.rules + plane * in.rule_stride;
  auto& level_of_byte = shared_memory<Level[256]>();
  if constexpr (IS_BYTE) {
    for (int byte = threadIdx.x; byte < 256; byte += THREADS) level_of_byte[byte] = level_of(Pixel(byte), rule, level_count);
    __syncthreads();
  }

  const int x = (blockIdx.x * THREADS + threadIdx.x) * COLUMNS;
  if (x >= padded.columns) return;
  i64 source_x[COLUMNS];
#pragma unroll
  for (int c = 0; c < COLUMNS; ++c) source_x[c] = in.columns.source_index(x + c);

  for (int top = blockIdx.y * ROWS; top < padded.rows; top += gridDim.y * ROWS) {
    // All the loads come first, so that they wait together. Outside the image they read pixel 0, to no effect.
    Pixel pixels[ROWS][COLUMNS];
    bool valid[ROWS][COLUMNS];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const i64 source_y = in.rows.source_index(top + r);
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c) {
        const bool inside = source_y >= 0 && source_x[c] >= 0;
        valid[r][c] = in.image.read(plane, max(source_y, i64(0)), max(source_x[c], i64(0)), pixels[r][c]) && inside;
      }
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      Vector<Level, COLUMNS> result;
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c) {
        if (!valid[r][c]) result.at[c] = -1;
        else if constexpr (IS_BYTE) result.at[c] = level_of_byte[u8(pixels[r][c])];
        else result.at[c] = level_of(widen(pixels[r][c]), rule, level_count);
      }
      if (top + r < padded.rows) *reinterpret_cast<decltype(result)*>(in.levels.row(plane, top + r) + x) = result;
    }
  }
}
