// Histogram totals with no histogram, so for any number of levels, at a cost that grows with the window's area.
//
// The block slides down a strip, with COLUMNS columns of pairs for each thread. The pair that enters a column, and the
// one that leaves it, count their equals in each nearby column. Running sums of those counts give each pair's count in
// every window that holds it, and the gains are posted to the thread that follows that window.
//
// Here a window is 3 pairs wide and 3 tall, a letter is a pair's bin, and the thread has column 2. A pair is compared
// with the rows that stay, and with the pairs to its left in its own row, so that no two pairs are matched twice.
//
//   column              0  1  2  3  4
//   leaving row         b  b [b] a  c
//   rows that stay      c  b  a  a  c
//                       c  a  a  b  c      window of columns     0-2   1-3   2-4
//   entering row        b  a [a] a  c
//   equals of the [a]   0  2  2  1  0      their sums, n           4     5     3
//   equals of the [b]   1  2  0  1  0      their sums, m           3     3     1
//                                          posted, 2n - 2m         2     4     4
//
// A count that goes from n to n + 1 adds 2n + 1 to the sum of squared counts, and one that falls to m takes off 2m + 1.
// For count * ln(count), the two gains come from a table. A window adds up what its three columns post.
//
// Given: COLUMNS, WIDEST (of any offset's pair_columns).
#include "stacked.cuh"

constexpr int OVERLAP = (WINDOW_W + COLUMNS - 2) / COLUMNS;  // threads whose windows reach past the block
constexpr bool HAS_SHORT_ROWS = HALF_CODES && COLUMNS == 4;  // of instructions, so that two at a time pay

struct Shared {
  Change posted[2][SUMMED][COLUMNS][OVERLAP + THREADS];  // for even and odd rows, and from OVERLAP before the block
  Gains gains;
  Reached<THREADS * COLUMNS> reached;
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the launch reserves too little shared memory");

// A tally has four times the equals of the pair that enters a column, and above that of the one that leaves it.
#if HALF_CODES && defined(__CUDA_ARCH__)
// One instruction makes both comparisons. The bits of a half below 2^-13 are a whole number, which another adds to.
typedef u32 Two;
INLINE Two two(Code first, Code second) { return __byte_perm(first, second, 0x5410); }
template <class Codes> INLINE Two twice(const Codes& codes, int at) {
  Two both = reinterpret_cast<const Two*>(&codes)[at / 2];
  if (at % 2) asm("{ .reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {high, high}; }" : "+r"(both));
  else asm("{ .reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {low, low}; }" : "+r"(both));
  return both;
}
INLINE u32 tallied(u32 tally, Two ours, Two theirs) {
  asm("{ .reg .b32 equal; set.eq.f16x2.f16x2 equal, %1, %2; fma.rn.f16x2 %0, equal, %3, %0; }"
      : "+r"(tally)
      : "r"(ours), "r"(theirs), "r"(0x00040004));
  return tally;
}
#else
typedef Vector<Code, 2> Two;
INLINE Two two(Code first, Code second) { return {first, second}; }
template <class Codes> INLINE Two twice(const Codes& codes, int at) { return {codes.at[at], codes.at[at]}; }
INLINE u32 tallied(u32 tally, Two ours, Two theirs) {
  if (ours.at[0] == theirs.at[0]) tally += 4;
  if (ours.at[1] == theirs.at[1]) tally += 4 << 16;
  return tally;
}
#endif

template <int ROWS, int LENGTH, class Body> INLINE void for_each(Body body) {
#pragma unroll
  for (int at = 0; at < ROWS * LENGTH; ++at) body(at / LENGTH, at % LENGTH);
}

template <int WIDTH> struct Thread {
  static constexpr int OWN = WIDTH - 1;
  static constexpr int REACH = (OWN + COLUMNS - 1) / COLUMNS;  // in loads, to either side
  static constexpr int FIRST = REACH * COLUMNS - OWN;
  // Column OWN + c is the thread's column c.
  struct Row {
    struct alignas(COLUMNS * sizeof(Code)) {
      Code at[(2 * REACH + 1) * COLUMNS];
    } codes;

    INLINE Code operator[](int column) const { return codes.at[FIRST + column]; }
  };

  const Arguments& in;
  const Range cells;
  Shared& shared = shared_memory<Shared>();
  const int layer = blockIdx.z, top = cells.start * STEP_Y;
  const int x = (blockIdx.x * (THREADS - OVERLAP) + threadIdx.x) * COLUMNS;
  Total totals[SUMMED][COLUMNS] = {};

  INLINE Offset offset(int stream) const { return Stream{layer, stream}.offset(); }

  INLINE Row load(int stream, int y) const {
    const Code* own = in.codes.row({layer, stream}, max(y, top)) + min(x, in.width - CODE_MARGIN - COLUMNS);
    return *reinterpret_cast<const Row*>(own - REACH * COLUMNS);
  }

  // A stream's rows that change as the windows' bottom moves down to a row.
  struct Changing {
    Row newest, oldest;

    INLINE Two operator[](int column) const { return two(newest[column], oldest[column]); }
  };
  INLINE Changing changing(int stream, int bottom) const {
    return {load(stream, bottom - offset(stream).height()), load(stream, bottom - WINDOW_H)};
  }

  // Adds the equals in another stream, OTHER_WIDTH wide, to the places of the own pairs in each window that holds them.
  // The rows change as if pair by pair: stream after stream, and from left to right.
  template <int OTHER_WIDTH>
  INLINE void match(int stream, const Changing& own, int other, int bottom, u32 (&places)[COLUMNS][WIDTH]) const {
    constexpr int NEARBY = OWN + OTHER_WIDTH;
    const int stop = bottom - offset(other).height();
    u32 tallies[COLUMNS][NEARBY] = {};
    if (other <= stream) {
      const Changing theirs = other == stream ? own : changing(other, bottom);
      for_each<COLUMNS, NEARBY>([&](int c, int near) {
        if (near < OWN || other < stream) tallies[c][near] = tallied(0, own[OWN + c], theirs[c + near]);
        if (STREAMS > 1 && stop < top) tallies[c][near] = 0;
      });
    }
#pragma unroll(HAS_SHORT_ROWS ? 2 : 1)
    for (int y = max(bottom - WINDOW_H + 1, top); y < stop; ++y) {
      const Row row = load(other, y);
      for_each<COLUMNS, NEARBY>([&](int c, int near) {
        tallies[c][near] = tallied(tallies[c][near], own[OWN + c], twice(row.codes, FIRST + c + near));
      });
    }
    u32 running[COLUMNS] = {};
    for_each<COLUMNS, NEARBY>([&](int c, int near) {
      running[c] += tallies[c][near] - (near >= OTHER_WIDTH ? tallies[c][near - OTHER_WIDTH] : 0);
      if (near >= OTHER_WIDTH - 1) places[c][near - (OTHER_WIDTH - 1)] += running[c];
    });
  }

  INLINE void match_and_post(int stream, int bottom) {
    const Changing own = changing(stream, bottom);
    u32 places[COLUMNS][WIDTH];
    for_each<COLUMNS, WIDTH>([&](int c, int k) { places[c][k] = 0x00020002; });
#pragma unroll 1
    for (int other = 0; other < STREAMS; ++other) {
      if (!Stream{layer, other}.exists()) continue;
      const auto match_other = [&](auto width) { match<width.value>(stream, own, other, bottom, places); };
      if constexpr (MEMBERS == 1) match_other(Constant<WIDTH>{});
      else with_width(offset(other).pair_columns(), match_other);
    }
    // Window w starts OWN - w columns before the thread's first, and is number w - c among those of its column c.
    const bool leaves = bottom - WINDOW_H >= top;
    const int first_holding = MEMBERS == 1 ? 0 : WIDTH - offset(stream).pair_columns();
#pragma unroll
    for (int w = 0; w < OWN + COLUMNS; ++w) {
      const int window = threadIdx.x * COLUMNS + w - OWN;
      Change gained = 0, lost = 0, squares = 0;
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c) {
        if (w < c || w > c + OWN || w - c < first_holding) continue;
        const int entering = places[c][w - c] & 0xffff, leaving = places[c][w - c] >> 16;
        gained += shared.gains.at(entering, in.xlogx_table), lost += shared.gains.at(leaving, in.xlogx_table);
        squares += Change(weight_of(own.newest[OWN + c])) * entering;
        squares -= Change(leaves ? weight_of(own.oldest[OWN + c]) : 0) * leaving;
        shared.reached.add(max(window, 0), own.newest[OWN + c], entering, window >= 0);
        shared.reached.add(max(window, 0), own.oldest[OWN + c], leaving, -(window >= 0 && leaves));
      }
      const int at = OVERLAP * COLUMNS + w - OWN;
      auto& posted = shared.posted[bottom % 2];
      if (LOGS_SLOTS) atomicAdd(&posted[LOGS][at % COLUMNS][threadIdx.x + at / COLUMNS], gained - leaves * lost);
      if (SQUARES_SLOTS) atomicAdd(&posted[SQUARES][at % COLUMNS][threadIdx.x + at / COLUMNS], squares);
    }
  }

  INLINE void collect(int bottom) {
#pragma unroll
    for (int which = 0; which < SUMMED; ++which) {
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c) {
        Change& posted = shared.posted[bottom % 2][which][c][OVERLAP + threadIdx.x];
        totals[which][c] += Total(signed_value(posted) / (which == SQUARES ? 2 : 1));
        posted = 0;
      }
    }
    const int window_top = bottom - (WINDOW_H - 1), row = window_top / STEP_Y;
    if (window_top < top || window_top % STEP_Y || threadIdx.x >= THREADS - OVERLAP) return;
    constexpr int TOGETHER = STEP_X == 1 ? COLUMNS : 1;
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) {
      const int cell = (x + c) / STEP_X;
      if ((x + c) % STEP_X || cell >= in.cells.columns) continue;
      if (c % TOGETHER == 0) {
        store<TOGETHER>(in.counts, layer, LOGS, row, cell, totals[LOGS] + c);
        store<TOGETHER>(in.counts, layer, SQUARES, row, cell, totals[SQUARES] + c);
      }
      if (PEAK_SLOTS) in.counts.row(layer, PEAK_SLOT, row)[cell] = shared.reached.peak(threadIdx.x * COLUMNS + c);
    }
  }

  INLINE void slide() {
    for (int bottom = top; bottom < (cells.stop - 1) * STEP_Y + WINDOW_H; ++bottom) {
#pragma unroll 1
      for (int stream = 0; stream < STREAMS; ++stream) {
        if (Stream{layer, stream}.exists() && bottom - offset(stream).height() >= top) match_and_post(stream, bottom);
      }
      __syncthreads();
      collect(bottom);
      if (PEAK_SLOTS) __syncthreads();
    }
  }
};

// Told nothing of its blocks, ptxas gives up on the widest windows and keeps next to nothing in registers.
constexpr int RESIDENT_BLOCKS = WIDEST > 64 ? 1 : HAS_SHORT_ROWS ? 4 : 0;
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) count_by_matching(const Arguments in) {
  const Range cells = own_strip(in.cells.rows);
  if (cells.start == cells.stop) return;
  Shared& shared = shared_memory<Shared>();
  shared.gains.fill(in.xlogx_table);
  clear(shared.posted), clear(shared.reached);
  __syncthreads();
  with_width(widest_in(blockIdx.z % GROUPS), [&](auto width) {
    if constexpr (MEMBERS == 1 || width.value == WIDEST) Thread<width.value>{in, cells}.slide();
  });
}
