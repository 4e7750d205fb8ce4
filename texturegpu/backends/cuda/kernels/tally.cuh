// Histograms of items in tables, and their totals as the counts change. `Counting` defines the totals.
// Given: HISTOGRAMS, HISTOGRAM_LIST, Total.
#include "bins.cuh"

enum { SQUARES, LOGS, PEAK, TOTALS };

struct Histogram {
  int key_count;
  Key keys[2];
  int dropped_bits;  // of xlogx
  int first_slot[TOTALS], slots[TOTALS];
};
__device__ constexpr Histogram HISTOGRAM[HISTOGRAMS + 1] = HISTOGRAM_LIST;

// `claim(slot, key)` says whether the slot is now that key's. A key is never 0.
template <class Claim> INLINE i64 hashed_slot(u64 bin, i64 slots, Claim claim) {
  i64 slot = ((bin + 1) * 0x9e3779b97f4a7c15 >> 32) * slots >> 32;
  while (!claim(slot, bin + 1)) slot = slot + 1 == slots ? 0 : slot + 1;
  return slot;
}

struct Totals {
  Total of[HISTOGRAMS + 1][TOTALS] = {};  // they wrap

  // `add(bin, change)` changes a bin of histogram H, and gives its count before.
  template <int H, class Number, class Add>
  INLINE void count(Pair item, Number side, int change, const u64* xlogx_table, Add add) {
    constexpr Histogram histogram = HISTOGRAM[H];
    const u32 weight = histogram.keys[0] == Key::unordered && item.i == item.j ? 2 : 1;
#pragma unroll
    for (int key = 0; key < histogram.key_count; ++key) {
      const u32 before = add(bin_by(histogram.keys[key], item, side), change), after = before + change;
      if (histogram.slots[SQUARES]) of[H][SQUARES] += (Total(before) + after) * Total(change) * weight;
      if (histogram.slots[LOGS]) {
        of[H][LOGS] += (xlogx(xlogx_table, after) >> histogram.dropped_bits) -
                       (xlogx(xlogx_table, before) >> histogram.dropped_bits);
      }
      if (histogram.slots[PEAK]) of[H][PEAK] = max(of[H][PEAK], Total(after) * weight);
    }
  }

  // Calls `store(slot, its 32 bits)`.
  template <class Store> INLINE void for_each_slot(Store store) const {
    static_for<HISTOGRAMS * TOTALS>([&](auto at) {
      constexpr int H = at.value / TOTALS, TOTAL = at.value % TOTALS;
      constexpr int first = HISTOGRAM[H].first_slot[TOTAL], slots = HISTOGRAM[H].slots[TOTAL];
      if (slots > 0) store(first, u32(of[H][TOTAL]));
      if (slots > 1) store(first + 1, u32(u64(of[H][TOTAL]) >> 32));
    });
  }
};
