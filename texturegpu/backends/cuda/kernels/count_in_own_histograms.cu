// Histogram totals with few bins: each thread slides a histogram of its own down one column of cells.
//
// The histograms fill shared memory, so few such threads fit and each one's time counts. Further threads, which need
// no histogram, therefore work ahead of them and put the bins of the next few rows of pairs in a ring.
// A window starts out full of invalid pairs, so filling it is no special case.
// Given: BINS, ROWS_AT_ONCE, FEEDERS (threads, beyond the THREADS that count), PRELOADED, RingEntry, RESIDENT_BLOCKS.
#include "own_totals.cuh"

constexpr int STREAMS = MEMBERS * KEY_COUNT;  // a stream is one key of one offset
constexpr int RING_ROWS = ((WINDOW_H + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE + 2) * ROWS_AT_ONCE;
constexpr int RING_COLUMNS = (THREADS - 1) * STEP_X + WINDOW_W;

typedef OwnCounters<BINS> Histograms;

// A bin in the ring is its place among a thread's counters. Where they have room, counters are PRELOADED with their
// bin's row of gains, and so are their own index there. Otherwise the ring's entry carries the row, in its upper half.
INLINE RingEntry ring_entry(Bin bin) { return Histograms::place(bin) | (PRELOADED ? 0 : gain_row(bin) << 16); }
INLINE u32 place_of(u32 entry) { return PRELOADED ? entry : entry & 0xffff; }
INLINE u32 gain_index(u32 entry, u32 counter) { return PRELOADED ? counter : counter + (entry >> 16); }

struct Shared {
  Histograms histograms;
  TotalsMemory totals;
  RingEntry ring[STREAMS][RING_ROWS][RING_COLUMNS];
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the launch reserves too little shared memory");

template <int WIDTH>
INLINE void exchange_row(const RingEntry* leaving, const RingEntry* entering, Counter* histogram, OwnTotals& totals) {
  // In batches, so that only the counters' own loads and stores wait for each other.
  constexpr int BATCH = 8;
#pragma unroll
  for (int first = 0; first < WIDTH; first += BATCH) {
    u32 from[BATCH], to[BATCH], left_behind[BATCH], found[BATCH];
#pragma unroll
    for (int c = 0; c < BATCH && first + c < WIDTH; ++c) from[c] = leaving[first + c], to[c] = entering[first + c];
#pragma unroll
    for (int c = 0; c < BATCH && first + c < WIDTH; ++c) {
      Counter *source = histogram + place_of(from[c]), *target = histogram + place_of(to[c]);
      const u32 count_at_target = *target;
      left_behind[c] = *source - 1;
      found[c] = source == target ? left_behind[c] : count_at_target;
      *source = left_behind[c];
      *target = found[c] + 1;
    }
#pragma unroll
    for (int c = 0; c < BATCH && first + c < WIDTH; ++c) {
      totals.exchange(gain_index(from[c], left_behind[c]), gain_index(to[c], found[c]));
    }
  }
}

// Rows count from the top of the strip's first window, and a pair belongs to the row of its upper pixel.
struct Strip {
  const Arguments& in;
  Shared& shared;
  const Range cells;
  const int plane = blockIdx.z / GROUPS, group = blockIdx.z % GROUPS, first_cell = cells.start;
  const int rows = (cells.stop - 1 - first_cell) * STEP_Y + WINDOW_H;

  INLINE Offset offset(int member) const { return OFFSETS[group * MEMBERS + member]; }

  INLINE void feed(u32 first_row) const {
    static_for<MEMBERS>([&](auto member) {
      const Offset offset = this->offset(member.value);
      const int left = blockIdx.x * THREADS * STEP_X, last_y = rows - 1 - offset.height();
      const int last_x = (in.cells.columns - 1) * STEP_X + offset.pair_columns() - 1;
#pragma unroll 1
      for (int column = threadIdx.x - THREADS; column < RING_COLUMNS; column += FEEDERS) {
        // Positions past the strip are clamped, not skipped, so that all the loads wait together.
        const PairColumn source = in.levels.column(plane, first_cell * STEP_Y, min(left + column, last_x), offset);
        Pair pairs[ROWS_AT_ONCE];
#pragma unroll
        for (int r = 0; r < ROWS_AT_ONCE; ++r) pairs[r] = source[min(int(first_row) + r, last_y)];
        static_for<KEY_COUNT>([&](auto key) {
          const auto target = shared.ring[member.value * KEY_COUNT + key.value] + first_row % RING_ROWS;
#pragma unroll
          for (int r = 0; r < ROWS_AT_ONCE; ++r) target[r][column] = ring_entry(bin_of(pairs[r], KEYS[key.value]));
        });
      }
    });
  }

  INLINE void start_histogram() const {
    Counter* histogram = shared.histograms.own();
    for (Bin bin = 0; bin < BINS; ++bin) histogram[Histograms::place(bin)] = PRELOADED ? gain_row(bin) : 0;
    for (int member = 0; member < MEMBERS; ++member) {
      histogram[0] += KEY_COUNT * offset(member).pair_rows() * offset(member).pair_columns();
    }
  }

  INLINE void count(u32 first_row, int x, OwnTotals& totals) const {
#pragma unroll 1
    for (u32 row = first_row; row < min(int(first_row) + ROWS_AT_ONCE, rows); ++row) {
      static_for<STREAMS>([&](auto stream) {
        const Offset offset = this->offset(stream.value / KEY_COUNT);
        const auto ring_row = [&](u32 y) { return shared.ring[stream.value][y % RING_ROWS] + threadIdx.x * STEP_X; };
        const RingEntry *leaving = ring_row(row + RING_ROWS - WINDOW_H),
                        *entering = ring_row(row + RING_ROWS - offset.height());
        with_width(offset.pair_columns(),
                   [&](auto width) { exchange_row<width.value>(leaving, entering, shared.histograms.own(), totals); });
      });
      const int window_top = int(row) - (WINDOW_H - 1);
      if (window_top >= 0 && window_top % STEP_Y == 0)
        totals.store(in.counts, plane, group, first_cell + window_top / STEP_Y, x);
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS + FEEDERS, RESIDENT_BLOCKS)
    count_in_own_histograms(const Arguments in) {
  Shared& shared = shared_memory<Shared>();
  const Strip strip{in, shared, own_strip(in.cells.rows)};
  if (strip.cells.start == strip.cells.stop) return;
  const bool feeds = threadIdx.x >= THREADS;
  const int x = blockIdx.x * THREADS + threadIdx.x;
  if (feeds) {
    for (int column = threadIdx.x - THREADS; column < RING_COLUMNS; column += FEEDERS) {
      for (auto& stream : shared.ring) {
        for (auto& row : stream) row[column] = 0;
      }
    }
    strip.feed(0);
  } else {
    shared.totals.prepare(in.xlogx_table);
    strip.start_histogram();
  }
  OwnTotals totals{shared.totals};
  for (int row = 0; row < strip.rows; row += ROWS_AT_ONCE) {
    __syncthreads();
    if (feeds) strip.feed(row + ROWS_AT_ONCE);
    else if (x < in.cells.columns) strip.count(row, x, totals);
  }
}
