// Planes of bins, one for each offset and key, which `encode` writes and the quicker counting kernels read.
// Given: Code, CODE_MARGIN (columns before the first pair), HALF_CODES.
#include "window.cuh"
#include "xlogx.cuh"
#include "histogram.cuh"

constexpr int CODES_OF_GROUP = MEMBERS * KEY_COUNT;

// The pairs of one offset and key in one slice of the window. All of a group's streams feed one histogram.
constexpr int STREAMS = CODES_OF_GROUP * WINDOW_D;
struct Stream {
  int layer, number;  // a layer is one group of one plane

  INLINE int slice() const { return WINDOW_D > 1 ? number / CODES_OF_GROUP : 0; }
  INLINE int code() const {
    return layer % GROUPS * CODES_OF_GROUP + (WINDOW_D > 1 ? number % CODES_OF_GROUP : number);
  }
  INLINE Offset offset() const { return OFFSETS[code() / KEY_COUNT]; }
  INLINE bool exists() const { return slice() < offset().pair_slices(); }
};

struct Codes {
  Pitched<Code> planes;

  INLINE Code* row(int z, int code, int y) const {
    return planes.row(i64(z) * GROUPS * CODES_OF_GROUP + code, y) + CODE_MARGIN;
  }
  INLINE Code* row(Stream stream, int y) const {
    if (WINDOW_D == 1 && STEP_Z == 1) return row(0, stream.layer * CODES_OF_GROUP + stream.number, y);  // the same
    return row(stream.layer / GROUPS * STEP_Z + stream.slice(), stream.code(), y);
  }
};

// Codes that are compared as half-precision floats must skip infinity, the NaNs and -0.
INLINE Code code_of(Bin bin) { return HALF_CODES && bin >= 0x7c00 ? bin + 0x401 : bin; }
