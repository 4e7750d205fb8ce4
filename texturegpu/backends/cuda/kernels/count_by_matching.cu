// Histogram totals with no histogram, so for any number of levels: step 1, a small window, one offset to a group.
//
// The block slides down a strip, a thread for each column of pairs. The pair that enters a column, and the one that
// leaves it, count their equals in each nearby column. Running sums of those counts give each pair's count in every
// window that holds it, which is posted to the thread that follows that window.
#include "own_totals.cuh"

constexpr int MARGIN = WINDOW_W - 1;
constexpr int CELLS_PER_BLOCK = THREADS - MARGIN;
constexpr int RING_ROWS = WINDOW_H + 1;

// Two counts in one number: the entering pair's, and above it the leaving pair's. It is added up as a float, exactly,
// since the comparisons keep the integer units busy.
constexpr u32 ENTERING = 1, LEAVING = 1 << 12;
static_assert(KINDS * MOST_COUNT <= LEAVING, "a gain index must fit in 12 bits");

struct Shared {
  TotalsMemory totals;
  Bin ring[RING_ROWS][MARGIN + THREADS + MARGIN];  // the latest rows of pairs; invalid at first
  u32 posted[WINDOW_W][THREADS];
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the launch reserves too little shared memory");

INLINE int next_in_ring(int slot, int slots) { return slot + 1 == slots ? 0 : slot + 1; }

// Posts this column's two gain indices for each of the WIDTH windows that hold it, from left to right.
template <int WIDTH> INLINE void post_counts(Shared& shared, int newest, int slots) {
  constexpr int NEARBY = 2 * WIDTH - 1, OWN = WIDTH - 1;
  const auto nearby = [&](int slot) { return shared.ring[slot] + MARGIN + threadIdx.x - OWN; };
  const int oldest = next_in_ring(newest, slots);
  const Bin entering = nearby(newest)[OWN], leaving = nearby(oldest)[OWN];

  // Within its own row a pair counts only the equals to its left, as if the row changed one pair at a time.
  f32 equals[NEARBY] = {};
#pragma unroll
  for (int c = 0; c < OWN; ++c) {
    if (nearby(newest)[c] == entering) equals[c] += ENTERING;
    if (nearby(oldest)[c] == leaving) equals[c] += LEAVING;
  }
#pragma unroll 1
  for (int slot = next_in_ring(oldest, slots); slot != newest; slot = next_in_ring(slot, slots)) {
#pragma unroll
    for (int c = 0; c < NEARBY; ++c) {
      const Bin bin = nearby(slot)[c];
      if (bin == entering) equals[c] += ENTERING;
      if (bin == leaving) equals[c] += LEAVING;
    }
  }

  f32 indices = gain_row(entering) * ENTERING + gain_row(leaving) * LEAVING;
#pragma unroll
  for (int c = 0; c < NEARBY; ++c) {
    indices += equals[c];
    if (c >= OWN) {
      shared.posted[c - OWN][threadIdx.x] = u32(indices);
      indices -= equals[c - OWN];
    }
  }
}

template <int WIDTH> INLINE void slide(const Arguments& in, Shared& shared, int plane, int group, Offset offset) {
  const int x = blockIdx.x * CELLS_PER_BLOCK + threadIdx.x, pair_x = min(x, in.cells.columns + WIDTH - 2);
  const Range cells = own_strip(in.cells.rows);
  if (cells.start == cells.stop) return;
  const int top = cells.start, height = offset.pair_rows(), stop = cells.stop + height - 1;
  OwnTotals totals{shared.totals};
  const PairColumn column = in.levels.column(plane, 0, pair_x, offset);
  Pair pair = column[top];
  for (int y = top, slot = 0; y < stop; ++y, slot = next_in_ring(slot, height + 1)) {
    shared.ring[slot][MARGIN + threadIdx.x] = bin_of(pair, KEYS[0]);
    pair = column[min(y + 1, stop - 1)];  // arrives while this row is matched
    __syncthreads();
    post_counts<WIDTH>(shared, slot, height + 1);
    __syncthreads();
    if (threadIdx.x >= CELLS_PER_BLOCK || x >= in.cells.columns) continue;
#pragma unroll
    for (int k = 0; k < WIDTH; ++k) {
      const u32 indices = shared.posted[k][threadIdx.x + WIDTH - 1 - k];
      totals.exchange(indices / LEAVING, indices % LEAVING);
    }
    if (y - top >= height - 1) totals.store(in.counts, plane, group, y - (height - 1), x);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) count_by_matching(const Arguments in) {
  Shared& shared = shared_memory<Shared>();
  shared.totals.prepare(in.xlogx_table);
  for (auto& row : shared.ring) {
    for (int column = threadIdx.x; column < MARGIN + THREADS + MARGIN; column += THREADS) row[column] = 0;
  }
  __syncthreads();
  const int plane = blockIdx.z / GROUPS, group = blockIdx.z % GROUPS;
  const Offset offset = OFFSETS[group];
  with_width(offset.pair_columns(), [&](auto width) { slide<width.value>(in, shared, plane, group, offset); });
}
