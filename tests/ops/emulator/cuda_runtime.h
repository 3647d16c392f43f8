// As much of CUDA as csrc/cuda uses, on the host. Blocks run one after another. Each thread is a
// fiber that runs until it must wait for its warp or its block, so threads are as far out of step
// as CUDA allows, and a missing barrier gives wrong values.
#pragma once

#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <utility>

#define __device__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __forceinline__ inline
#define __global__ inline
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__
#define __expf std::exp

using std::max;

inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
inline float __fdividef(float a, float b) { return a / b; }

struct dim3 {
  unsigned x, y, z;
};
struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace trustgtn::gpu {
[[gnu::used]] alignas(16) inline float shared[64 * 1024];
}

namespace emulator {

constexpr unsigned kMaxThreads = 512;

struct Fiber {
  ucontext_t context;
  char stack[64 * 1024];
  bool done;
  unsigned exchanges;  // so far
};

struct Barrier {
  unsigned waiting, round;
};

inline Fiber fibers[kMaxThreads];
inline ucontext_t scheduler;
inline Barrier lane_barriers[kMaxThreads], block_barrier;  // the former by their first thread
inline uint32_t mailboxes[2][kMaxThreads];  // used in turn, as a lane can be one exchange ahead
inline std::function<void()> body;
inline bool progress;

inline void wait(Barrier& barrier, unsigned threads) {
  const unsigned round = barrier.round;
  progress = true;
  if (++barrier.waiting == threads) barrier = {0, round + 1};
  while (barrier.round == round) swapcontext(&fibers[threadIdx.x].context, &scheduler);
}

// Every lane's value.
inline const uint32_t* exchange(unsigned lanes, uint32_t value) {
  uint32_t* mailbox = mailboxes[fibers[threadIdx.x].exchanges++ % 2];
  mailbox[threadIdx.x] = value;
  wait(lane_barriers[threadIdx.x / 32 * 32 + std::countr_zero(lanes)], std::popcount(lanes));
  return mailbox + threadIdx.x / 32 * 32;
}

inline void run_fiber() {
  body();
  progress = fibers[threadIdx.x].done = true;
}

inline void run_block() {
  for (unsigned thread = 0; thread < blockDim.x; ++thread) {
    Fiber& fiber = fibers[thread];
    getcontext(&fiber.context);
    fiber.context.uc_stack = {.ss_sp = fiber.stack, .ss_size = sizeof(fiber.stack)};
    fiber.context.uc_link = &scheduler;
    makecontext(&fiber.context, run_fiber, 0);
    fiber.done = false;
    fiber.exchanges = 0;
  }
  while (!std::all_of(fibers, fibers + blockDim.x, [](const Fiber& f) { return f.done; })) {
    bool stuck = true;
    for (unsigned warp = 0; warp < blockDim.x; warp += 32)
      for (progress = true; std::exchange(progress, false); stuck &= !progress)
        for (threadIdx.x = warp; threadIdx.x < warp + 32; ++threadIdx.x)
          if (!fibers[threadIdx.x].done) swapcontext(&scheduler, &fibers[threadIdx.x].context);
    if (stuck) throw std::logic_error("some threads wait for others that never come");
  }
}

}  // namespace emulator

inline void __syncthreads() { emulator::wait(emulator::block_barrier, blockDim.x); }

template <class T>
T __shfl_sync(unsigned lanes, T value, int lane, int width) {
  const uint32_t* values = emulator::exchange(lanes, std::bit_cast<uint32_t>(value));
  return std::bit_cast<T>(values[threadIdx.x % 32 / width * width + lane % width]);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int step) {
  return __shfl_sync(mask, value, (threadIdx.x % 32) ^ step, 32);
}

inline bool __any_sync(unsigned lanes, bool vote) {
  const uint32_t* votes = emulator::exchange(lanes, vote);
  return std::count(votes, votes + 32, 1);
}

template <class T>
T __ldg(const T* from) {
  return *from;
}

using cudaStream_t = void*;
enum cudaError_t { cudaSuccess, cudaErrorInvalidValue };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
// Each name is its value: a card with little of either, so that small inputs take several tiles.
enum cudaDeviceAttr {
  cudaDevAttrMultiProcessorCount = 2,
  cudaDevAttrMaxSharedMemoryPerBlockOptin = 99 * 1024
};
struct cudaFuncAttributes {};
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

inline const char* cudaGetErrorString(cudaError_t) { return "invalid argument"; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, auto) { return cudaSuccess; }
inline cudaError_t cudaFuncSetAttribute(auto, cudaFuncAttribute, int) { return cudaSuccess; }
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  return *value = attribute, cudaSuccess;
}

// Shared memory starts as NaN, and what lies past the bytes asked for must stay so.
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, auto kernel, auto... args) {
  using trustgtn::gpu::shared;
  if (config->gridDim.x == 0 || config->dynamicSmemBytes > cudaDevAttrMaxSharedMemoryPerBlockOptin)
    return cudaErrorInvalidValue;
  gridDim = config->gridDim;
  blockDim = config->blockDim;
  emulator::body = [=] { kernel(args...); };
  std::fill(shared, std::end(shared), NAN);
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
    std::memset(shared, 0xff, config->dynamicSmemBytes);
    emulator::run_block();
  }
  const auto written = [](float value) { return !std::isnan(value); };
  if (std::any_of(shared + config->dynamicSmemBytes / sizeof(float), std::end(shared), written))
    throw std::logic_error("a write past the end of shared memory");
  return cudaSuccess;
}
