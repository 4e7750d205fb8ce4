// The sum over a block, for any type with a commutative +. Every thread calls it and gets the same result.
// `partials` is shared memory; pass a barrier before it is used again.
// Given: THREADS.
template <class T> INLINE T block_sum(T value, T (&partials)[THREADS / WARP]) {
  static_assert(sizeof(T) % sizeof(u32) == 0, "a value is shuffled as whole words");
#pragma unroll
  for (int distance = WARP / 2; distance > 0; distance /= 2) {
    u32 words[sizeof(T) / sizeof(u32)];
    memcpy(words, &value, sizeof(T));
#pragma unroll
    for (u32& word : words) word = __shfl_xor_sync(ALL_LANES, word, distance);
    T other;
    memcpy(&other, words, sizeof(T));
    value = value + other;
  }
  if (threadIdx.x % WARP == 0) partials[threadIdx.x / WARP] = value;
  __syncthreads();
  T total = partials[0];
#pragma unroll
  for (int warp = 1; warp < THREADS / WARP; ++warp) total = total + partials[warp];
  return total;
}
