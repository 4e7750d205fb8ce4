// Planes of bins, one for each offset and key, which `encode` writes and the quicker counting kernels read.
// Given: Code, CODE_MARGIN (columns before the first pair), HALF_CODES.
#include "window.cuh"
#include "xlogx.cuh"
#include "histogram.cuh"

constexpr int STREAMS = MEMBERS * KEY_COUNT;  // the planes that feed one histogram

struct Codes {
  Pitched<Code> planes;

  // A layer is one group of one plane.
  INLINE Code* row(int layer, int stream, int y) const {
    return planes.row(i64(layer) * STREAMS + stream, y) + CODE_MARGIN;
  }
};

// Codes that are compared as half-precision floats must skip infinity, the NaNs and -0.
INLINE Code code_of(Bin bin) { return HALF_CODES && bin >= 0x7c00 ? bin + 0x401 : bin; }
