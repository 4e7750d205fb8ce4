// The sums and histogram totals of each segment's items, and its features from them. They are whole numbers, so the
// order of the atomics changes no bit. `Matrices` describes the arrays.
// Given: SHARE, THREADS, RESIDENT_WARPS (on a multiprocessor).
#include "formulas.cuh"
#include "tally.cuh"

struct Arguments {
  Tables tables;
  const int* levels;
  const int* columns;
  const i64* starts;
  const i64* level_counts;
  const i64* bins;
  const i64* slots;
  u32* counts;
  u64* keys;
  u64* totals;
  f64* values;
  i64 segments, pitch, side;
  int offset;
};

// A share's items, most of them just once.
struct Gathered {
  u32 recent[SHARE];   // by a hash of an item: the place + 1 of the first pixel that had that hash
  u32 repeats[SHARE];  // by place
  u16 places[SHARE];
  u32 count;
};

INLINE void gather(Gathered& gathered, const int* levels, const int* columns, int pixels) {
  for (int at = threadIdx.x; at < SHARE; at += WARP) gathered.recent[at] = gathered.repeats[at] = 0;
  if (threadIdx.x == 0) gathered.count = 0;
  __syncthreads();
#pragma unroll 8
  for (int place = threadIdx.x; place < pixels; place += WARP) {
    const int level = __ldg(levels + place), column = __ldg(columns + place);
    if (!column) continue;
    int first = int(atomicCAS(gathered.recent + (level * 32u + column) % SHARE, 0u, place + 1u)) - 1;
    if (first < 0 || __ldg(levels + first) != level || __ldg(columns + first) != column) {
      gathered.places[atomicAdd(&gathered.count, 1u)] = first = place;
    }
    atomicAdd(gathered.repeats + first, 1u);
  }
  __syncthreads();
}

// Adds the warp's values to one total, or raises it to their greatest.
INLINE void merge(u64* total, u64 value, bool is_peak) {
#pragma unroll
  for (int distance = WARP / 2; distance > 0; distance /= 2) {
    const u64 other = __shfl_xor_sync(ALL_LANES, value, distance);
    value = is_peak ? max(value, other) : value + other;
  }
  if (threadIdx.x == 0 && value) is_peak ? atomicMax(total, value) : atomicAdd(total, value);
}

// A warp takes a share of one segment's pixels. Those of segment s start at block s + starts[s] / SHARE.
// It mostly waits for its atomics, so more warps are worth fewer registers.
extern "C" __global__ void __launch_bounds__(WARP, RESIDENT_WARPS) add_items(const Arguments in) {
  const auto first_block = [&](i64 segment) { return segment + in.starts[segment] / SHARE; };
  i64 segment = 0;
  for (i64 stop = in.segments; stop - segment > 1;) {
    const i64 middle = (segment + stop) / 2;
    if (first_block(middle) <= blockIdx.x) segment = middle;
    else stop = middle;
  }
  const i64 first = in.starts[segment] + (blockIdx.x - first_block(segment)) * SHARE;
  if (first >= in.starts[segment + 1]) return;
  Gathered& gathered = shared_memory<Gathered>();
  gather(gathered, in.levels + first, in.columns + first, min(in.starts[segment + 1] - first, i64(SHARE)));

  u64 sums[WORDS] = {};
  Totals totals;
  for (u32 at = threadIdx.x; at < gathered.count; at += WARP) {
    const int place = gathered.places[at], repeats = gathered.repeats[place];
    const Pair item = {in.levels[first + place], in.columns[first + place] - 1};
    Word terms[WORDS];
    pair_terms(item, in.offset, in.tables, terms, in.level_counts[segment]);
#pragma unroll
    for (int word = 0; word < WORDS; ++word) sums[word] += u64(terms[word]) * u32(repeats);
    static_for<HISTOGRAMS>([&](auto h) {
      constexpr int H = h.value;
      const i64 start = in.slots[segment * HISTOGRAMS + H], slots = in.slots[segment * HISTOGRAMS + H + 1] - start;
      const auto claim = [&](i64 slot, u64 key) {
        const u64 held = atomicCAS(in.keys + start + slot, u64(0), key);
        return !held || held == key;
      };
      totals.count<H>(item, u64(in.side), repeats, in.tables.xlogx, [&](u64 bin, u32 change) {
        return atomicAdd(in.counts + start + (slots < in.bins[H] ? hashed_slot(bin, slots, claim) : bin), change);
      });
    });
  }
#pragma unroll
  for (int word = 0; word < WORDS; ++word) merge(in.totals + word * in.pitch + segment, sums[word], false);
  static_for<HISTOGRAMS * TOTALS>([&](auto at) {
    constexpr int H = at.value / TOTALS, TOTAL = at.value % TOTALS, slots = HISTOGRAM[H].slots[TOTAL];
    if (slots) merge(in.totals + (WORDS + at.value) * in.pitch + segment, totals.of[H][TOTAL], TOTAL == PEAK);
  });
}

// A thread finishes one segment.
extern "C" __global__ void __launch_bounds__(THREADS) region_features(const Arguments in) {
  const i64 segment = i64(blockIdx.x) * THREADS + threadIdx.x;
  if (segment >= in.segments) return;
  Word sums[WORDS];
  Totals totals;
  u32 counts[SLOTS + 1];
#pragma unroll
  for (int word = 0; word < WORDS; ++word) sums[word] = in.totals[word * in.pitch + segment];
  static_for<HISTOGRAMS * TOTALS>([&](auto at) {
    totals.of[at.value / TOTALS][at.value % TOTALS] = in.totals[(WORDS + at.value) * in.pitch + segment];
  });
  totals.for_each_slot([&](int slot, u32 bits) { counts[slot] = bits; });
  const u32 pairs = pair_count(sums);
  real values[FEATURES];
  formulas(sums, pairs, 0, counts, in.tables, values, in.starts[segment + 1] - in.starts[segment]);
#pragma unroll
  for (int f = 0; f < FEATURES; ++f) in.values[f * in.segments + segment] = pairs ? values[f] : not_a_number;
}
