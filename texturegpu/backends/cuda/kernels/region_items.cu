// What the listed pixels of regions stand for. `backends/regions/kernels.py` describes the arrays and each result.
// Given: THREADS, LEVEL_BITS.

struct Arguments {
  const i64* codes;
  const i64* places;
  const i64* steps;
  i64 step, count;  // of threads
  int step_count, line_length;
  int* results;
  int* parents;  // for each pixel of the box, an earlier one of its zone, or itself
  f64* distances;
};

constexpr i64 LEVEL = (1 << LEVEL_BITS) - 1;

INLINE bool share_a_region(i64 code, i64 other) { return (code ^ other) <= LEVEL; }
INLINE i64 own_index() { return i64(blockIdx.x) * THREADS + threadIdx.x; }

extern "C" __global__ void __launch_bounds__(THREADS) pair_ends(const Arguments in) {
  if (own_index() >= in.count) return;
  const i64* own = in.codes + in.places[own_index()];
  in.results[own_index()] = share_a_region(*own, own[in.step]) ? own[in.step] & LEVEL : 0;
}

extern "C" __global__ void __launch_bounds__(THREADS) run_lengths(const Arguments in) {
  if (own_index() >= in.count) return;
  const i64* own = in.codes + in.places[own_index()];
  int length = own[-in.step] != *own;
  while (length && own[length * in.step] == *own) ++length;
  in.results[own_index()] = length;
}

extern "C" __global__ void __launch_bounds__(THREADS) neighbours(const Arguments in) {
  if (own_index() >= in.count) return;
  const i64* own = in.codes + in.places[own_index()];
  int alike = 1, count = 0, total = 0;
  for (int near = 0; near < in.step_count; ++near) {
    const i64 other = own[in.steps[near]];
    if (share_a_region(*own, other) && other & LEVEL) alike += other == *own, count += 1, total += other - *own;
  }
  in.results[own_index()] = alike;
  in.distances[own_index()] = count ? f64(abs(total)) / count : -1;
}

// It shortens the path as it goes. Other threads may do so too, since any ancestor will do as a parent.
INLINE int root_of(volatile int* parents, int place) {
  for (int parent; (parent = parents[place]) != place;) {
    const int grandparent = parents[parent];
    if (grandparent != parent) parents[place] = grandparent;
    place = grandparent;
  }
  return place;
}

extern "C" __global__ void __launch_bounds__(THREADS) join_zones(const Arguments in) {
  if (own_index() >= in.count) return;
  const int place = in.places[own_index()];
  for (int near = 0; near < in.step_count; ++near) {
    int later = place, earlier = place + in.steps[near];
    if (earlier > place || in.codes[earlier] != in.codes[place]) continue;
    do {
      const int first = root_of(in.parents, earlier), second = root_of(in.parents, later);
      earlier = min(first, second), later = max(first, second);
    } while (earlier != later && atomicCAS(in.parents + later, later, earlier) != later);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) name_zones(const Arguments in) {
  if (own_index() < in.count) in.results[own_index()] = root_of(in.parents, in.places[own_index()]);
}

// A thread goes forward and back along one line of the box. It loads a few pixels at once, or it would only wait.
extern "C" __global__ void __launch_bounds__(THREADS) deepen(const Arguments in) {
  constexpr int AT_ONCE = 16;
  if (own_index() >= in.count) return;
  const i64 first = own_index() / in.step * in.step * in.line_length + own_index() % in.step;
  for (int way = 0; way < 2; ++way) {
    const auto place = [&](int turn) { return first + (way ? in.line_length - 1 - turn : turn) * in.step; };
    i64 last_code = 0;
    for (int turn = 0, depth = 0; turn < in.line_length; turn += AT_ONCE) {
      i64 codes[AT_ONCE];
      int depths[AT_ONCE];
#pragma unroll
      for (int at = 0; at < AT_ONCE; ++at) {
        const i64 own = place(min(turn + at, in.line_length - 1));
        codes[at] = in.codes[own], depths[at] = in.results[own];
      }
#pragma unroll
      for (int at = 0; at < AT_ONCE; ++at) {
        depth = min(depths[at], share_a_region(codes[at], last_code) ? depth + 1 : 1), last_code = codes[at];
        if (turn + at < in.line_length) in.results[place(turn + at)] = depth;
      }
    }
  }
}
