// The geometry of a job's windows and pairs.
// Given: Level, WINDOW_H, WINDOW_W, STEP_Y, STEP_X, GROUPS, MEMBERS (offsets in each group), OFFSET_LIST, SLOTS.

// A pair is addressed by the top left corner of the box around its two pixels.
struct Offset {
  int dy, dx;

  __device__ constexpr int height() const { return dy < 0 ? -dy : dy; }
  __device__ constexpr int width() const { return dx < 0 ? -dx : dx; }
  __device__ constexpr int pair_rows() const { return WINDOW_H - height(); }
  __device__ constexpr int pair_columns() const { return WINDOW_W - width(); }
};

constexpr int OFFSET_COUNT = GROUPS * MEMBERS;
__device__ constexpr Offset OFFSETS[OFFSET_COUNT] = OFFSET_LIST;

// The pairs of a window, valid or not.
__device__ constexpr u32 pairs_in_group(int group) {
  u32 pairs = 0;
  for (int index = group * MEMBERS; index < (group + 1) * MEMBERS; ++index) {
    pairs += OFFSETS[index].pair_rows() * OFFSETS[index].pair_columns();
  }
  return pairs;
}

struct Pair {
  int i, j;

  INLINE bool valid() const { return (i | j) >= 0; }
};

// The pairs of one offset, down the column that starts at `corner`.
struct PairColumn {
  const Level* corner;
  u32 pitch;  // in levels
  Offset offset;

  INLINE int at(u32 y, int x) const { return (corner + u64(y) * pitch)[x]; }

  INLINE Pair operator[](u32 y) const {
    return {at(y + max(-offset.dy, 0), max(-offset.dx, 0)), at(y + max(offset.dy, 0), max(offset.dx, 0))};
  }
};

// The padded levels. Cell (y, x) has its window's corner at (top + y * STEP_Y, left + x * STEP_X).
struct Levels {
  Pitched<const Level> planes;
  int top, left;

  INLINE u32 pitch() const { return planes.row_pitch / sizeof(Level); }
  INLINE const Level* address(int plane, int y, int x) const { return planes.row(plane, top + y) + left + x; }
  INLINE int at(int plane, int y, int x) const { return *address(plane, y, x); }
  INLINE PairColumn column(int plane, int y, int x, Offset offset) const {
    return {address(plane, y, x), pitch(), offset};
  }
  INLINE Pair pair(int plane, int y, int x, Offset offset) const { return column(plane, y, x, offset)[0]; }
};

// The histogram totals of each cell: the counting kernels write them, and the formulas read them.
struct Counts {
  Pitched<u32> planes;

  // A layer is one group of one plane.
  INLINE u32* row(int layer, int slot, int y) const { return planes.row(i64(layer) * SLOTS + slot, y); }
};

struct Range {
  int start, stop;
};

// This block's rows of cells; it can be empty. Strips shrink from 7/4 of their mean length to 1/4 of it: long
// ones repeat little warm-up, and the short ones, which start last, leave the card little idle at the end.
INLINE Range own_strip(int rows) {
  const auto top = [&](u32 strip) {
    const f32 share = f32(strip) / gridDim.y;
    return int(rows * (share * (1.75f - 0.75f * share)));
  };
  return {top(blockIdx.y), blockIdx.y + 1 == gridDim.y ? rows : top(blockIdx.y + 1)};
}

// The rows that leave, and the rows that enter, when a window of `length` rows arrives at `cell`.
INLINE Range rows_leaving(int cell, int first_cell, int length) {
  const int before = (cell - 1) * STEP_Y;
  return {before, cell == first_cell ? before : before + min(length, STEP_Y)};
}
INLINE Range rows_entering(int cell, int first_cell, int length) {
  const int stop = cell * STEP_Y + length;
  return {stop - (cell == first_cell ? length : min(length, STEP_Y)), stop};
}
