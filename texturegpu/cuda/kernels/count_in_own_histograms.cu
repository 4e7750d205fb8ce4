// Histogram totals with few bins: each thread slides a histogram of its own down one column of cells.
//
// The block keeps the bins of its latest rows of pairs in a ring, and adds a few rows to it at a time. A window
// starts out full of invalid pairs, so filling it is no special case. A counter starts at its bin's row of gains,
// so it is its own index there.
// Given: BINS, ROWS_AT_ONCE.
#include "own_totals.cuh"

constexpr int STREAMS = MEMBERS * KEY_COUNT;  // a stream is one key of one offset
constexpr int RING_ROWS = WINDOW_H + ROWS_AT_ONCE;
constexpr int RING_COLUMNS = (THREADS - 1) * STEP_X + WINDOW_W;

typedef OwnCounters<BINS> Histograms;

struct Shared {
  Histograms histograms;
  TotalsMemory totals;
  u16 ring[STREAMS][RING_ROWS][RING_COLUMNS];  // each bin as its place among a thread's counters
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the launch reserves too little shared memory");

// Rows count from the top of the strip's first window, and a pair belongs to the row of its lower pixel.
struct Strip { int plane, top, left, rows; };

// This thread's share of the next ROWS_AT_ONCE rows of one offset's pairs, on their way to the ring.
struct Arriving {
  static constexpr int PAIRS = ROWS_AT_ONCE * RING_COLUMNS, SHARE = (PAIRS + THREADS - 1) / THREADS;
  Pair pairs[SHARE];

  // Positions past the strip are clamped, not skipped, so that all the loads wait together.
  INLINE void load(const Arguments& in, const Strip& strip, Offset offset, int first_row) {
    const int last_x = (in.cells.columns - 1) * STEP_X + offset.pair_columns() - 1;
#pragma unroll
    for (int turn = 0; turn < SHARE; ++turn) {
      const u32 index = turn * THREADS + threadIdx.x;
      const int y = max(min(first_row + int(index / RING_COLUMNS), strip.rows - 1) - offset.height(), 0);
      pairs[turn] = in.levels.pair(strip.plane, strip.top + y, min(strip.left + int(index % RING_COLUMNS), last_x), offset);
    }
  }

  INLINE void store(Offset offset, Key key, int first_row, u16 (&ring)[RING_ROWS][RING_COLUMNS]) const {
#pragma unroll
    for (int turn = 0; turn < SHARE; ++turn) {
      const u32 index = turn * THREADS + threadIdx.x, row = first_row + index / RING_COLUMNS;
      const Bin bin = row < offset.height() ? 0 : bin_of(pairs[turn], key);
      if (index < PAIRS) ring[row % RING_ROWS][index % RING_COLUMNS] = Histograms::place(bin);
    }
  }
};

template <int WIDTH> INLINE void exchange_row(const u16* leaving, const u16* entering, Counter* histogram, OwnTotals& totals) {
  // In batches, so that only the counters' own loads and stores wait for each other.
  constexpr int BATCH = 8;
#pragma unroll
  for (int first = 0; first < WIDTH; first += BATCH) {
    u32 from[BATCH], to[BATCH], left_behind[BATCH], found[BATCH];
#pragma unroll
    for (int c = 0; c < BATCH && first + c < WIDTH; ++c) from[c] = leaving[first + c], to[c] = entering[first + c];
#pragma unroll
    for (int c = 0; c < BATCH && first + c < WIDTH; ++c) {
      const u32 count_at_to = histogram[to[c]];
      left_behind[c] = histogram[from[c]] - 1;
      found[c] = from[c] == to[c] ? left_behind[c] : count_at_to;
      histogram[from[c]] = left_behind[c];
      histogram[to[c]] = found[c] + 1;
    }
#pragma unroll
    for (int c = 0; c < BATCH && first + c < WIDTH; ++c) totals.exchange(left_behind[c], found[c]);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) count_in_own_histograms(const Arguments in) {
  Shared& shared = shared_memory<Shared>();
  const int group = blockIdx.z % GROUPS, x = blockIdx.x * THREADS + threadIdx.x, first_cell = blockIdx.y * in.strip_rows;
  const Strip strip = {int(blockIdx.z / GROUPS), first_cell * STEP_Y, int(blockIdx.x * THREADS * STEP_X),
                       (min(in.strip_rows, in.cells.rows - first_cell) - 1) * STEP_Y + WINDOW_H};

  shared.totals.prepare(in.xlogx_table);
  OwnTotals totals{shared.totals};
  u16* whole_ring = reinterpret_cast<u16*>(shared.ring);
  for (int index = threadIdx.x; index < STREAMS * RING_ROWS * RING_COLUMNS; index += THREADS) whole_ring[index] = 0;
  Counter* histogram = shared.histograms.own();
  for (Bin bin = 0; bin < BINS; ++bin) histogram[Histograms::place(bin)] = gain_row(bin);
  Offset offsets[MEMBERS];
  Arriving arriving[MEMBERS];
#pragma unroll
  for (int member = 0; member < MEMBERS; ++member) {
    offsets[member] = OFFSETS[group * MEMBERS + member];
    histogram[0] += KEY_COUNT * offsets[member].pair_rows() * offsets[member].pair_columns();
    arriving[member].load(in, strip, offsets[member], 0);
  }

  for (int first_row = 0; first_row < strip.rows; first_row += ROWS_AT_ONCE) {
    __syncthreads();
    static_for<STREAMS>([&](auto stream) {
      constexpr int member = stream.value / KEY_COUNT;
      constexpr Key key = KEYS[stream.value % KEY_COUNT];
      arriving[member].store(offsets[member], key, first_row, shared.ring[stream.value]);
    });
#pragma unroll
    for (int member = 0; member < MEMBERS; ++member) arriving[member].load(in, strip, offsets[member], first_row + ROWS_AT_ONCE);
    __syncthreads();
    if (x >= in.cells.columns) continue;

#pragma unroll 1
    for (u32 row = first_row; row < min(first_row + ROWS_AT_ONCE, strip.rows); ++row) {
      static_for<STREAMS>([&](auto stream) {
        const Offset offset = offsets[stream.value / KEY_COUNT];
        const auto ring_row = [&](u32 y) { return shared.ring[stream.value][y % RING_ROWS] + threadIdx.x * STEP_X; };
        with_width(offset.pair_columns(), [&](auto width) {
          exchange_row<width.value>(ring_row(row + RING_ROWS - offset.pair_rows()), ring_row(row), histogram, totals);
        });
      });
      const int window_top = int(row) - (WINDOW_H - 1);
      if (window_top >= 0 && window_top % STEP_Y == 0) {
        totals.store(in.counts, strip.plane, group, first_cell + window_top / STEP_Y, x);
      }
    }
  }
}
