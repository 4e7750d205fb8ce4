// Histogram totals of a window so small that comparing all its pairs costs less than storing the totals would.
#include "histogram.cuh"

// For COLUMNS windows from `corner` on, each of one offset and key. Lane c's `gain` is log_gain(c).
template <int GROUP, bool CHECKED>
INLINE void count_afresh(const Level* corner, u32 pitch, u32 gain, Vector<u32, COLUMNS> (&totals)[SLOTS + 1]) {
  constexpr Offset offset = OFFSETS[GROUP];
  constexpr int WIDTH = offset.pair_columns(), PAIRS = WIDTH * offset.pair_rows();
#pragma unroll
  for (int c = 0; c < COLUMNS; ++c) {
    Bin bins[PAIRS];
    u32 logs = 0, squares = 0, peak = 0;
#pragma unroll
    for (int own = 0; own < PAIRS; ++own) {
      const Pair pair = PairColumn{corner + c + own % WIDTH, pitch, 0, offset}[own / WIDTH];
      __builtin_assume(CHECKED || pair.valid());
      bins[own] = bin_of(pair, KEYS[0]);
      u32 count = 0;
#pragma unroll
      for (int earlier = 0; earlier < own; ++earlier) count += bins[earlier] == bins[own];
      if (own > 0) logs += __shfl_sync(ALL_LANES, gain, count);
      squares += weight_of(bins[own]) * (2 * count + 1);
      peak = max(peak, entry_of(bins[own], count));
    }
    if (LOGS_SLOTS) totals[LOGS_SLOT].at[c] = logs;
    if (SQUARES_SLOTS) totals[SQUARES_SLOT].at[c] = squares;
    if (PEAK_SLOTS) totals[PEAK_SLOT].at[c] = peak;
  }
}
