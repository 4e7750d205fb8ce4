// For the kernels in which each thread follows one window: its totals, and its counters in shared memory.
// Given: THREADS, Counter (holds MOST_COUNT), WIDTH_COUNT and WIDTH_LIST (the distinct pair_columns of the offsets).
#include "histogram.cuh"

struct Arguments {
  Levels levels;
  Counts counts;
  const u64* xlogx_table;
  Extent cells;
};

// Calls body(Constant<width>{}), so that loops across the window unroll.
template <class Body> INLINE void with_width(int width, Body body) {
  static_for<WIDTH_COUNT>([&](auto index) {
    constexpr int widths[WIDTH_COUNT] = WIDTH_LIST;
    if (width == widths[index.value]) body(Constant<widths[index.value]>{});
  });
}

// SIZE counters for each thread. A lane's counters all lie in its own bank, so a warp never has a conflict.
template <int SIZE> struct alignas(16) OwnCounters {
  static constexpr int PER_WORD = sizeof(u32) / sizeof(Counter);
  static constexpr int WORDS = SIZE / PER_WORD + 1;
  Counter counters[THREADS / WARP][WORDS * WARP * PER_WORD];

  // Where counter `index` lies, from `own()`.
  static INLINE u32 place(u32 index) { return index / PER_WORD * (WARP * PER_WORD) + index % PER_WORD; }

  INLINE Counter* own() { return counters[threadIdx.x / WARP] + threadIdx.x % WARP * PER_WORD; }
};

// The shared memory behind `OwnTotals`.
struct TotalsMemory {
  Totals gains[KINDS * MOST_COUNT];  // at gain_row(bin) + count
  OwnCounters<REACHED_SIZE> reached;

  // The block must pass a barrier before it uses the gains.
  INLINE void prepare(const u64* xlogx_table) {
    for (int index = threadIdx.x; index < KINDS * MOST_COUNT; index += THREADS) {
      gains[index] = gain_of(index % MOST_COUNT, index / MOST_COUNT, xlogx_table);
    }
    for (int entry = 0; entry < REACHED_SIZE; ++entry) reached.own()[reached.place(entry)] = 0;
  }
};

INLINE u32 gain_row(Bin bin) { return kind_of(bin) * MOST_COUNT; }

struct OwnTotals {
  TotalsMemory& memory;
  Totals totals = {};

  INLINE Counter& operator[](u32 entry) const { return memory.reached.own()[memory.reached.place(entry)]; }

  // One pair leaves and one enters. Each index is gain_row(bin) + the bin's count without that pair.
  INLINE void exchange(u32 leaving, u32 entering) {
    const Totals lost = memory.gains[leaving], gained = memory.gains[entering];
    totals = totals - lost + gained;
#if PEAK_SLOTS
    --(*this)[lost.peak];
    ++(*this)[gained.peak];
#endif
  }

  INLINE void store(const Counts& counts, int plane, int group, int y, int x) {
    settle_peak(totals, *this);
    totals.store(counts, plane, group, y, x);
  }
};
