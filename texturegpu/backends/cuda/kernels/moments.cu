// The moments of the cells of each band that are not NaN, as `moments.py` defines them.
// Each block takes a share of one band, in two passes; the host merges the shares.
// Given: THREADS.
#include "reduce.cuh"

struct Location {
  f64 count, sum, least, greatest;

  INLINE Location operator+(const Location& other) const {
    return {count + other.count, sum + other.sum, min(least, other.least), max(greatest, other.greatest)};
  }
};

struct Powers {
  f64 m2, m3, m4;

  INLINE Powers operator+(const Powers& other) const { return {m2 + other.m2, m3 + other.m3, m4 + other.m4}; }
};

struct Moments {
  f64 count, mean, least, greatest, m2, m3, m4;
};

struct Shared {
  Location locations[THREADS / WARP];
  Powers powers[THREADS / WARP];
};

struct Arguments {
  const f32* maps;
  i64 cells;  // in each band
  Moments* results;
};

extern "C" __global__ void __launch_bounds__(THREADS) moments(const Arguments in) {
  Shared& shared = shared_memory<Shared>();
  const auto for_each_value = [&](auto visit) {
    const f32* band = in.maps + blockIdx.x * in.cells;
#pragma unroll 4
    for (i64 cell = blockIdx.y * THREADS + threadIdx.x; cell < in.cells; cell += gridDim.y * THREADS) {
      if (!isnan(band[cell])) visit(f64(band[cell]));
    }
  };

  Location location = {0, 0, infinity, -infinity};
  for_each_value([&](f64 value) { location = location + Location{1, value, value, value}; });
  location = block_sum(location, shared.locations);
  const f64 mean = location.sum / location.count;

  Powers powers = {};
  for_each_value([&](f64 value) {
    const f64 deviation = value - mean, square = deviation * deviation;
    powers = powers + Powers{square, square * deviation, square * square};
  });
  powers = block_sum(powers, shared.powers);
  if (threadIdx.x == 0) {
    in.results[i64(blockIdx.x) * gridDim.y + blockIdx.y] = {
        location.count, mean, location.least, location.greatest, powers.m2, powers.m3, powers.m4};
  }
}
