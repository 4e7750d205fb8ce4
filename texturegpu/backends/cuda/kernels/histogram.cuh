// What the counting kernels share: a pair's bin, and how a histogram's totals change with one count.
// The totals are exact integers, so every counting kernel gives the same bits.
// Given: LEVELS, Bin, BINS, KEY_COUNT, KEY_LIST, MOST_COUNT, and for each of SQUARES, LOGS and PEAK
// its first slot (_SLOT) and its number of slots (_SLOTS, 0 where it is not wanted).
#include "window.cuh"
#include "xlogx.cuh"

enum class Key { ordered, unordered, sum, difference, first, second };
__device__ constexpr Key KEYS[KEY_COUNT] = KEY_LIST;
constexpr bool MIRRORED = KEYS[0] == Key::unordered;  // one bin stands for both (i, j) and (j, i)

// Bin 0 takes the invalid pairs. When MIRRORED, the diagonal comes next, and then the lower triangle.
INLINE Bin bin_of(Pair pair, Key key) {
  const Bin i = pair.i, j = pair.j, high = max(i, j), low = min(i, j);
  Bin bin = key == Key::first ? i : j;
  if (key == Key::ordered) bin = i * LEVELS + j;
  if (key == Key::unordered) bin = i == j ? i : LEVELS + high * (high - 1) / 2 + low;
  if (key == Key::sum) bin = i + j;
  if (key == Key::difference) bin = high - low;
  return pair.valid() ? bin + 1 : 0;
}

// How much one pair adds to the bin's entry in the matrix.
constexpr int KINDS = MIRRORED ? 3 : 2;
INLINE u32 kind_of(Bin bin) { return bin == 0 ? 0 : MIRRORED && bin <= LEVELS ? 2 : 1; }

// The unsigned integer that fills 1 or 2 slots.
template <int N> struct Total;
template <> struct Total<1> {
  typedef u32 Type;
};
template <> struct Total<2> {
  typedef u64 Type;
};

struct alignas(TOTALS_BYTES) Totals {
#if LOGS_SLOTS
  Total<LOGS_SLOTS>::Type logs;  // the sum of entry * ln(entry)
#endif
#if SQUARES_SLOTS
  Total<SQUARES_SLOTS>::Type squares;  // the sum of entry^2
#endif
#if PEAK_SLOTS
  u32 peak;  // the greatest entry, or more where one has since fallen
#endif

  INLINE Totals operator+(Totals other) const {
#if LOGS_SLOTS
    other.logs += logs;
#endif
#if SQUARES_SLOTS
    other.squares += squares;
#endif
#if PEAK_SLOTS
    other.peak = max(other.peak, peak);
#endif
    return other;
  }

  INLINE Totals operator-(const Totals& other) const {
    Totals result = *this;
#if LOGS_SLOTS
    result.logs -= other.logs;
#endif
#if SQUARES_SLOTS
    result.squares -= other.squares;
#endif
    return result;
  }

  INLINE void store(const Counts& counts, int plane, int group, int y, int x) const {
    const auto store_total = [&](u64 total, int first_slot, int slots) {
      for (int half = 0; half < slots; ++half)
        counts.row(plane, group, first_slot + half, y)[x] = u32(total >> 32 * half);
    };
#if LOGS_SLOTS
    store_total(logs, LOGS_SLOT, LOGS_SLOTS);
#endif
#if SQUARES_SLOTS
    store_total(squares, SQUARES_SLOT, SQUARES_SLOTS);
#endif
#if PEAK_SLOTS
    store_total(peak, PEAK_SLOT, PEAK_SLOTS);
#endif
  }
};

// What the totals gain when a bin goes from `count` to `count + 1` pairs, and lose on the way back.
INLINE Totals gain_of(u32 count, u32 kind, const u64* xlogx_table) {
  const u32 before = kind * count, after = before + kind, entries = MIRRORED && kind == 1 ? 2 : 1;
  Totals gain;
#if LOGS_SLOTS
  gain.logs = entries * (xlogx(xlogx_table, after) - xlogx(xlogx_table, before));
#endif
#if SQUARES_SLOTS
  gain.squares = u64(entries * kind) * (before + after);
#endif
#if PEAK_SLOTS
  gain.peak = after;
#endif
  return gain;
}

// To follow the peak down, reached[e] counts the bins that passed through the entry e on their way up.
constexpr int REACHED_SIZE = PEAK_SLOTS ? (KINDS - 1) * MOST_COUNT + 1 : 0;

template <class Reached> INLINE void settle_peak(Totals& totals, const Reached& reached) {
#if PEAK_SLOTS
  while (totals.peak > 0 && reached[totals.peak] == 0) --totals.peak;
#endif
}
