// Types and small tools for every kernel, and the functions that printed formulas call.
// Kernels are compiled without fused multiply-add, so a formula rounds alike wherever it is inlined.

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#define INLINE __device__ __forceinline__
#define not_a_number __int_as_float(0x7fc00000)
#define infinity __int_as_float(0x7f800000)

constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xffffffff;

struct Pair {
  int i, j;

  INLINE bool valid() const { return (i | j) >= 0; }
};

template <int N> struct Constant {
  static constexpr int value = N;
};

template <bool FIRST, class First, class Second> struct Choose {
  typedef First Type;
};
template <class First, class Second> struct Choose<false, First, Second> {
  typedef Second Type;
};

// Calls body(Constant<0>{}) ... body(Constant<N - 1>{}).
template <int N, class Body> INLINE void static_for(Body body) {
  if constexpr (N > 0) {
    static_for<N - 1>(body);
    body(Constant<N - 1>{});
  }
}

// N values that move in one load or store. The address must be a multiple of their size.
template <class T, int N> struct alignas(N * sizeof(T)) Vector {
  T at[N];
};

extern __shared__ Vector<u32, 4> block_memory[];
template <class Layout> INLINE Layout& shared_memory() { return *reinterpret_cast<Layout*>(block_memory); }

// The same value, in a register of its own, with its origin hidden from the optimiser. It costs no instruction.
INLINE u32 opaque(u32 value) {
  asm("" : "+r"(value));
  return value;
}
INLINE u64 opaque(u64 value) { return u64(opaque(u32(value >> 32))) << 32 | opaque(u32(value)); }

// Starts a load from the card's memory into its cache.
INLINE void prefetch([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
#endif
}

// base + SCALE * one of the fields of BITS bits in a word. A dot product does that in one instruction.
template <int BITS, int SCALE> INLINE int scaled_field(u32 word, int field, int base) {
#if __CUDA_ARCH__ >= 610
  if (BITS == 8) return __dp4a(word, u32(SCALE) << 8 * field, u32(base));
  if (BITS == 16) return __dp2a_lo(word, u32(SCALE) << 8 * field, u32(base));
#endif
  return base + SCALE * (word >> BITS * field & u32(-1) >> (32 - BITS));
}

// scale * numerator / count. The reciprocal has two parts, so a quotient that is a small whole number comes out
// exact. Its first part is correctly rounded, so it is the same whether or not the compiler knows the count.
INLINE f32 per_count(f32 numerator, f32 count, f32 scale) {
  const f32 rough = __fdividef(1.0f, count), high = fmaf(fmaf(-count, rough, 1.0f), rough, rough);
  const f32 low = fmaf(-count, high, 1.0f) * high;
  return fmaf(numerator, high * scale, numerator * (low * scale));
}
// One correction step makes x / x exactly 1.
INLINE f32 divide(f32 numerator, f32 denominator) {
  const f32 reciprocal = __fdividef(1.0f, denominator), guess = numerator * reciprocal;
  return fmaf(fmaf(-guess, denominator, numerator), reciprocal, guess);
}
// `sqrt` would branch, to a slow path that 0 takes too.
INLINE f32 square_root(f32 value) {
  const f32 reciprocal = rsqrtf(value), guess = value * reciprocal;
  return value == 0 || value == infinity ? value : fmaf(fmaf(-guess, guess, value), 0.5f * reciprocal, guess);
}
INLINE f64 square_root(f64 value) { return sqrt(value); }
// As in float32, dividing by 0 gives NaN.
INLINE f64 divide(f64 numerator, f64 denominator) { return numerator / (denominator ? denominator : not_a_number); }
INLINE f64 per_count(f64 numerator, f64 count, f64 scale) { return divide(numerator, count) * scale; }

template <class Real> INLINE Real if_positive(Real test, Real then, Real otherwise) {
  return test > 0 ? then : otherwise;
}

// An integer from its value modulo 2^64 and a rough value.
INLINE f64 unwrap(i64 wrapped, f64 roughly) { return f64(wrapped) + rint((roughly - f64(wrapped)) * 0x1p-64) * 0x1p64; }
