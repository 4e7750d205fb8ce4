// Runs a grid on one CPU thread. Each CUDA thread is a fiber that runs until it must wait for others.
// So a thread gets as far ahead as the barriers let it; blocks alternate the order, and a missing barrier shows.
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

struct Dim {
  unsigned x, y, z;
};
Dim threadIdx, blockIdx, gridDim;
alignas(16) char block_memory[1 << 18];

namespace {
constexpr int MOST_THREADS = 1024, STACK_BYTES = 1 << 18;
enum State { ready, at_barrier, at_shuffle, done };

// The built-in jumps make no system call, and the sanitizer does not intercept them.
struct Context {
  void* saved[5];
};
struct Fiber {
  Context context;
  bool started;
  State state;
  unsigned long long offered, received;
  int source_lane;
} fibers[MOST_THREADS];
Context scheduler;
int current;

void (*kernel)(const void*, long);
const void* arguments;
long argument_bytes;

[[gnu::noipa]] void jump(Context& to) { __builtin_longjmp(to.saved, 1); }
[[gnu::noipa]] void change(Context& from, Context& to) {
  if (!__builtin_setjmp(from.saved)) jump(to);
}
void wait(State state) {
  fibers[current].state = state;
  change(fibers[current].context, scheduler);
}
void fiber_main() {
  for (;; wait(done)) kernel(arguments, argument_bytes);
}
[[gnu::noipa]] void start() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = malloc(STACK_BYTES);
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, fiber_main, 0);
  if (!__builtin_setjmp(scheduler.saved)) setcontext(&context);
}
void fail(const char* message) {
  fprintf(stderr, "shim: %s\n", message);
  abort();
}

void run_warp(int first, Dim block, bool backwards) {
  for (Fiber* lanes = fibers + first;;) {
    int shuffling = 0;
    for (int turn = 0; turn < 32; ++turn) {
      current = first + (backwards ? 31 - turn : turn);
      Fiber& fiber = fibers[current];
      threadIdx = {current % block.x, current / block.x, 0};
      if (fiber.state == ready) {
        if (fiber.started) change(scheduler, fiber.context);
        else fiber.started = true, start();
      }
      shuffling += fiber.state == at_shuffle;
    }
    if (shuffling == 0) return;
    if (shuffling < 32) fail("some lanes missed a shuffle");
    for (int lane = 0; lane < 32; ++lane) {
      lanes[lane].received = lanes[lanes[lane].source_lane].offered;
      lanes[lane].state = ready;
    }
  }
}

void run_block(Dim block, bool backwards) {
  const int threads = block.x * block.y;
  for (;;) {
    for (int thread = 0; thread < threads; ++thread) fibers[thread].state = ready;
    for (int first = 0; first < threads; first += 32)
      run_warp(backwards ? threads - 32 - first : first, block, backwards);
    int waiting = 0;
    for (int thread = 0; thread < threads; ++thread) waiting += fibers[thread].state == at_barrier;
    if (waiting == 0) return;
    if (waiting < threads) fail("some threads missed a barrier");
  }
}
}  // namespace

void __syncthreads() { wait(at_barrier); }
int own_lane() { return current % 32; }
unsigned long long exchange_in_warp(unsigned long long value, int source_lane) {
  fibers[current].offered = value;
  fibers[current].source_lane = source_lane;
  wait(at_shuffle);
  return fibers[current].received;
}

extern "C" void launch(decltype(kernel) entry, const Dim* shape, long shared_bytes, const void* packed, long size) {
  kernel = entry, arguments = packed, argument_bytes = size, gridDim = shape[0];
  __asan_poison_memory_region(block_memory, sizeof block_memory);
  __asan_unpoison_memory_region(block_memory, shared_bytes);
  static bool backwards;
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; ++blockIdx.z) {
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y) {
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
        memset(block_memory, 0x5b, shared_bytes);
        run_block(shape[1], backwards = !backwards);
      }
    }
  }
}
