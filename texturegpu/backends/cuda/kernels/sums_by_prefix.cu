// Sums and features for any window, step and offsets, in three launches whose cost does not grow with the window:
// column sums at each row of cells, their prefix sums along the row, and each window as a difference of two.
// The prefix sums wrap, which the difference undoes. A narrow window adds up its columns instead, which spares them a
// trip through memory. Given: THREADS, SCANS, PLANES.
#include "features.cuh"

struct ColumnSums {
  Pitched<Word> planes;

  INLINE Word* row(int plane, int offset_index, int word, int y) const {
    return planes.row((i64(plane) * OFFSET_COUNT + offset_index) * WORDS + word, y);
  }
};

struct Arguments : JobArguments {
  ColumnSums sums;
  int width;  // of the column sums
  int planes;
};

// What one slice's column of pairs adds to the sums, as the windows arrive at a row of cells.
INLINE void add_change(const Arguments& in, int index, int z, int cell, int top, int x, Word (&change)[WORDS]) {
  const Offset offset = OFFSETS[index];
  const auto terms_of = [&](Pair pair, Word(&terms)[WORDS]) { pair_terms(pair, index % MEMBERS, in.tables, terms); };
  const PairColumn column = in.levels.column(in.levels.address(z, 0, x), offset);
  const Range leaving = rows_leaving(cell, top, offset.pair_rows());
  const Range entering = rows_entering(cell, top, offset.pair_rows());
  if (cell == top) {
#pragma unroll 1
    for (int y = entering.start; y < entering.stop; ++y) add_pair<1, true>(column[y], terms_of, change);
    return;
  }
#pragma unroll 1
  for (int row = 0; row < min(STEP_Y, offset.pair_rows()); ++row) {
    const Pair oldest = column[leaving.start + row], newest = column[entering.start + row];  // which wait together
    add_pair<-1, true>(oldest, terms_of, change);
    add_pair<1, true>(newest, terms_of, change);
    if (STEP_Y == 1) break;  // which spares the loop
  }
}

// A thread slides down one column of one offset's pairs, for PLANES planes, whose windows share most of their slices.
// The planes lie side by side, so that narrow ones fill a block too.
extern "C" __global__ void __launch_bounds__(THREADS) sum_columns(const Arguments in) {
  const u32 number = blockIdx.x * THREADS + threadIdx.x;
  const int x = number % in.width, first = number / in.width * PLANES, index = blockIdx.z;
  if (first >= in.planes) return;
  const int planes = min(in.planes - first, PLANES), depth = OFFSETS[index].pair_slices();
  const bool has_pairs = x < (in.cells.columns - 1) * STEP_X + OFFSETS[index].pair_columns();
  const auto [top, bottom] = own_strip(in.cells.rows);
  Word sums[PLANES][WORDS] = {};
  for (int cell = top; cell < bottom; ++cell) {
#pragma unroll 2
    for (int slice = 0; has_pairs && slice < (planes - 1) * STEP_Z + depth; ++slice) {
      Word change[WORDS] = {};
      add_change(in, index, first * STEP_Z + slice, cell, top, x, PLANES == 1 ? sums[0] : change);
#pragma unroll
      for (int plane = 0; plane < PLANES; ++plane) {
        if (u32(slice - plane * STEP_Z) >= u32(depth)) continue;
#pragma unroll
        for (int word = 0; word < WORDS; ++word) sums[plane][word] += change[word];
      }
    }
#pragma unroll
    for (int plane = 0; plane < PLANES; ++plane) {
      if (plane >= planes) continue;
#pragma unroll
      for (int word = 0; word < WORDS; ++word) in.sums.row(first + plane, index, word, cell)[x] = sums[plane][word];
    }
  }
}

// A warp turns one row into its inclusive prefix sums, in place.
extern "C" __global__ void __launch_bounds__(THREADS) scan_rows(const Arguments in) {
  const i64 y = (i64(blockIdx.x) * THREADS + threadIdx.x) / WARP;
  if (y >= i64(in.planes) * OFFSET_COUNT * WORDS * in.cells.rows) return;
  const int lane = threadIdx.x % WARP;
  Word* row = in.sums.planes.row(y / in.cells.rows, y % in.cells.rows);
  Word carried = 0;
  for (int x = lane; x - lane < in.width; x += WARP) {
    Word total = x < in.width ? row[x] : 0;
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
      const Word earlier = __shfl_up_sync(ALL_LANES, total, distance);
      if (lane >= distance) total += earlier;
    }
    if (x < in.width) row[x] = carried + total;
    carried += __shfl_sync(ALL_LANES, total, WARP - 1);
  }
}

INLINE Word sum_across(const Word* row, int left, int width) {
  if (SCANS) return row[left + width - 1] - (left > 0 ? row[left - 1] : 0);
  Word total = 0;
#pragma unroll
  for (int column = 0; column < WINDOW_W; ++column) total += column < width ? row[left + column] : 0;
  return total;
}

// Told nothing of its blocks, ptxas takes so many registers for long sums that too few warps wait for memory together.
constexpr int FINISHING_BLOCKS = WORDS * sizeof(Word) > 32 ? 5 : 0;

// A thread writes one cell.
extern "C" __global__ void __launch_bounds__(THREADS, FINISHING_BLOCKS) finish_cells(const Arguments in) {
  const int x = blockIdx.x * THREADS + threadIdx.x, y = blockIdx.y, plane = blockIdx.z;
  if (x >= in.cells.columns) return;
  const int left = x * STEP_X;
  write_cell(in, plane, y, x, [&](int group, Word(&sums)[WORDS]) {
#pragma unroll 1
    for (int index = group * MEMBERS; index < (group + 1) * MEMBERS; ++index) {
#pragma unroll
      for (int word = 0; word < WORDS; ++word) {
        sums[word] += sum_across(in.sums.row(plane, index, word, y), left, OFFSETS[index].pair_columns());
      }
    }
    return pairs_in_group(group) - pair_count(sums);
  });
}
