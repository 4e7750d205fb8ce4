// A block sums one segment, or finds its greatest value, in an order that depends on nothing else.
// Given: THREADS, IS_SUM.
#include "reduce.cuh"

struct Arguments {
  const f64* values;
  const i64* starts;
  f64* results;
};

struct Reduced {
  f64 value;

  INLINE Reduced operator+(Reduced other) const { return {IS_SUM ? value + other.value : fmax(value, other.value)}; }
};

extern "C" __global__ void __launch_bounds__(THREADS) reduce_segments(const Arguments in) {
  Reduced total = {IS_SUM ? 0 : not_a_number};
  const i64 stop = in.starts[blockIdx.x + 1];
#pragma unroll 8
  for (i64 at = in.starts[blockIdx.x] + threadIdx.x; at < stop; at += THREADS) total = total + Reduced{in.values[at]};
  total = block_sum(total, shared_memory<Reduced[THREADS / WARP]>());
  if (threadIdx.x == 0) in.results[blockIdx.x] = total.value;
}
