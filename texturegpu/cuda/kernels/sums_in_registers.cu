// Sums and features in one pass, for step 1, a narrow window and a few offsets.
//
// A block is one warp, which slides down a strip. Each lane keeps the running sums of COLUMNS adjacent columns of pairs in registers,
// adding the row that enters and dropping the row that leaves; shuffles add the columns up across each window.
// Given: COLUMNS, CELLS_PER_WARP, RESIDENT_WARPS (on a multiprocessor, which bounds the registers).
#include "features.cuh"

struct Arguments {
  Levels levels;
  Counts counts;
  Tables tables;
  Bands bands;
  Extent cells;
  Rectangle all_valid;  // a part of `levels` that has no invalid pixel
  int strip_rows;
};

// The sum of `value` over this lane and the LANES - 1 after it, by doubling.
template <int LANES> INLINE Word sum_of_lanes(Word value) {
  Word total = 0;
  int covered = 0;
#pragma unroll
  for (int run = 1; run <= LANES; run *= 2) {
    if (LANES & run) {
      total += covered ? __shfl_down_sync(ALL_LANES, value, covered) : value;
      covered += run;
    }
    if (2 * run <= LANES) value += __shfl_down_sync(ALL_LANES, value, run);
  }
  return total;
}

// Adds to each of this lane's windows the WIDTH columns from its own on: whole lanes, and part of the next.
template <int WIDTH> INLINE void add_across(const Word (&columns)[COLUMNS][WORDS], Word (&windows)[COLUMNS][WORDS]) {
  constexpr int LANES = WIDTH / COLUMNS;
#pragma unroll
  for (int word = 0; word < WORDS; ++word) {
    Word before[COLUMNS + 1] = {};  // the sums of this lane's first 0, 1, ... columns
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) before[c + 1] = before[c] + columns[c][word];
    Word whole_lanes = sum_of_lanes<LANES>(before[COLUMNS]);
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) {
      const int lanes = (c + WIDTH) / COLUMNS, part = (c + WIDTH) % COLUMNS;
      if (part == 0 && c > 0) whole_lanes += __shfl_down_sync(ALL_LANES, before[COLUMNS], LANES);
      const Word last_part = part ? __shfl_down_sync(ALL_LANES, before[part], lanes) : 0;
      windows[c][word] += whole_lanes + last_part - before[c];
    }
  }
}

__device__ constexpr u32 pairs_in_group(int group) {
  u32 pairs = 0;
  for (int index = group * MEMBERS; index < (group + 1) * MEMBERS; ++index) {
    pairs += OFFSETS[index].pair_rows() * OFFSETS[index].pair_columns();
  }
  return pairs;
}

// CHECKED: whether the strip may hold invalid pixels. Both variants give the same bits.
template <bool CHECKED> struct Strip {
  const Arguments& in;
  const int plane;
  const int x;         // of the lane's first column, kept within the plane
  const int cell_x;    // the same, kept within the cells
  const int outputs;   // how many of the lane's columns are cells of this warp
  Word columns[OFFSET_COUNT][COLUMNS][WORDS] = {};

  INLINE void slide(int top, int bottom) {
    for (int y = top; y < top + WINDOW_H - 1; ++y) add_pairs_ending_at(y, top);
    for (int y = top; y < bottom; ++y) {
      add_pairs_ending_at(y + WINDOW_H - 1, y);
      write_row(y);
      static_for<OFFSET_COUNT>([&](auto index) { add_row<-1, index.value>(y); });
    }
  }

  INLINE void add_pairs_ending_at(int last_row, int first_row) {
    static_for<OFFSET_COUNT>([&](auto index) {
      const int y = last_row - OFFSETS[index.value].height();
      if (y >= first_row) add_row<1, index.value>(y);
    });
  }

  template <int SIGN, int INDEX> INLINE void add_row(int y) {
    constexpr Offset offset = OFFSETS[INDEX];
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) {
      add_pair<SIGN, CHECKED>(in.levels.pair(plane, y, x + c, offset), INDEX % MEMBERS, in.tables, columns[INDEX][c]);
    }
  }

  INLINE void write_row(int y) {
    Combined combined[COLUMNS];
    static_for<GROUPS>([&](auto group) {
      if constexpr (COMBINE == Combine::none) {
        Combined alone[COLUMNS];
        add_group<group.value>(y, alone);
        store(y, group.value, alone);
      } else {
        add_group<group.value>(y, combined);
      }
    });
    if constexpr (COMBINE != Combine::none) store(y, 0, combined);
  }

  template <int GROUP> INLINE void add_group(int y, Combined (&combined)[COLUMNS]) {
    u32 counts[COLUMNS][SLOTS + 1];
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot) {
      const auto loaded = *reinterpret_cast<const Vector<u32, COLUMNS>*>(in.counts.row(plane, GROUP, slot, y) + cell_x);
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c) counts[c][slot] = loaded.at[c];
    }
    Word sums[COLUMNS][WORDS] = {};
    static_for<MEMBERS>([&](auto member) {
      constexpr int index = GROUP * MEMBERS + member.value;
      add_across<OFFSETS[index].pair_columns()>(columns[index], sums);
    });
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) {
      constexpr u32 all_pairs = pairs_in_group(GROUP);
      const u32 pairs = CHECKED ? pair_count(sums[c]) : all_pairs;
      real values[FEATURES];
      formulas(sums[c], pairs, counts[c], in.tables, values);
      combined[c].add(values, pairs > 0);
    }
  }

  INLINE void store(int y, int group, const Combined (&combined)[COLUMNS]) {
    Vector<f32, COLUMNS> results[FEATURES];
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) {
      const bool valid = !CHECKED || centre_valid(in.levels, plane, y, cell_x + c);
#pragma unroll
      for (int f = 0; f < FEATURES; ++f) results[f].at[c] = combined[c].result(f, valid);
    }
    if (outputs >= COLUMNS && in.bands.aligned_to(COLUMNS)) {
#pragma unroll
      for (int f = 0; f < FEATURES; ++f) {
        *reinterpret_cast<Vector<f32, COLUMNS>*>(in.bands.row(plane, f, group, y) + x) = results[f];
      }
    } else if (outputs > 0) {
#pragma unroll
      for (int f = 0; f < FEATURES; ++f) {
#pragma unroll
        for (int c = 0; c < COLUMNS; ++c) {
          if (c < outputs) in.bands.row(plane, f, group, y)[x + c] = results[f].at[c];
        }
      }
    }
  }
};

extern "C" __global__ void __launch_bounds__(WARP, RESIDENT_WARPS) sums_in_registers(const Arguments in) {
  const int top = blockIdx.y * in.strip_rows, bottom = min(top + in.strip_rows, in.cells.rows);
  const int left = blockIdx.x * CELLS_PER_WARP, own_x = left + threadIdx.x * COLUMNS;
  // Lanes past the edge repeat the last one, since all must take part in the shuffles.
  const int x = min(own_x, (in.cells.columns + WINDOW_W - 2) / COLUMNS * COLUMNS);
  const int cell_x = min(own_x, (in.cells.columns - 1) / COLUMNS * COLUMNS);
  const int outputs = min(left + CELLS_PER_WARP, in.cells.columns) - own_x;

  const Rectangle& valid = in.all_valid;
  const bool all_valid = top >= valid.top && bottom + WINDOW_H - 1 <= valid.bottom && left >= valid.left &&
                         left + WARP * COLUMNS + WINDOW_W - 1 <= valid.right;
  if (all_valid) Strip<false>{in, int(blockIdx.z), x, cell_x, outputs}.slide(top, bottom);
  else Strip<true>{in, int(blockIdx.z), x, cell_x, outputs}.slide(top, bottom);
}
