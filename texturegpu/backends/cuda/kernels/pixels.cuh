// Reading the caller's pixels.
// Given: Pixel, IS_FLOAT, MASKED.

template <class T> INLINE f64 widen(T value) { return f64(value); }

// CuPy compiles with subnormal floats flushed to zero, which the other back ends do not do.
INLINE f64 widen(f32 value) {
  const int bits = __float_as_int(value);
  return bits & 0x7f800000 ? f64(value) : (bits & 0x7fffff) * (bits < 0 ? -0x1p-149 : 0x1p-149);
}

struct Image {
  Strided<const Pixel> pixels;
  Strided<const u8> valid;

  // Whether the pixel is valid.
  INLINE bool read(i64 plane, i64 y, i64 x, Pixel& value) const {
    value = pixels.at(plane, y, x);
    const bool unmasked = !MASKED || valid.at(plane, y, x);
    return unmasked && (!IS_FLOAT || isfinite(f64(value)));
  }
};
