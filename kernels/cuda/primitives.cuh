// Everything the kernels ask of the hardware. A test build puts a header of the same name first on
// the include path and so runs the kernels on a CPU: keep these wrappers free of logic.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "kernels/cuda/types.h"

#define GUARDBIT_DEVICE __device__ __forceinline__
#define GUARDBIT_UNROLL _Pragma("unroll")
#define GUARDBIT_NO_UNROLL _Pragma("unroll 1")

namespace guardbit::cuda {

GUARDBIT_DEVICE int thread_id() { return threadIdx.x; }
GUARDBIT_DEVICE int64_t block_id() { return blockIdx.x; }
GUARDBIT_DEVICE int64_t block_count() { return gridDim.x; }
GUARDBIT_DEVICE void sync_block() { __syncthreads(); }

/// The block's shared memory, as many bytes as the launch asked for.
template <class T>
GUARDBIT_DEVICE T* shared_memory() {
  extern __shared__ __align__(1024) unsigned char bytes[];
  return reinterpret_cast<T*>(bytes);
}

GUARDBIT_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Reads shared memory by an address that was computed from shared_address().
template <class T>
GUARDBIT_DEVICE T load_shared(uint32_t address) {
  return *static_cast<const T*>(__cvta_shared_to_generic(address));
}

/// The value that lane `source` holds; the whole warp must call it.
template <class T>
GUARDBIT_DEVICE T shuffle(T value, int source) {
  return __shfl_sync(~0U, value, source);
}

GUARDBIT_DEVICE int atomic_add(int* target, int value) { return atomicAdd(target, value); }
GUARDBIT_DEVICE void atomic_max(int* target, int value) { atomicMax(target, value); }

/// `sum` plus the dot product of the four bytes of `a` with those of `b`.
GUARDBIT_DEVICE uint32_t dot_bytes(uint32_t a, uint32_t b, uint32_t sum) {
  return __dp4a(a, b, sum);
}

GUARDBIT_DEVICE uint32_t bits_of(float value) { return __float_as_uint(value); }
GUARDBIT_DEVICE float float_of(uint32_t bits) { return __uint_as_float(bits); }
GUARDBIT_DEVICE float widen(F16 value) { return __half2float(__ushort_as_half(value.bits)); }

/// Rounds two values to nearest even in a 16-bit format, the first into the low half.
template <class T>
GUARDBIT_DEVICE uint32_t pack(float low, float high) {
  if constexpr (std::is_same_v<T, F16>) {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
}

GUARDBIT_DEVICE Vec16 load16(const void* source) {
  const uint4 v = *static_cast<const uint4*>(source);
  return {{v.x, v.y, v.z, v.w}};
}

/// As load16, for global memory that is read once and should not push anything out of the caches.
GUARDBIT_DEVICE Vec16 load16_once(const void* source) {
  const uint4 v = __ldcs(static_cast<const uint4*>(source));
  return {{v.x, v.y, v.z, v.w}};
}

GUARDBIT_DEVICE void store16(void* target, const Vec16& v) {
  *static_cast<uint4*>(target) = make_uint4(v.word[0], v.word[1], v.word[2], v.word[3]);
}

/// Hints that L2 should fetch these bytes of global memory; nothing before Hopper.
GUARDBIT_DEVICE void prefetch(const void* start, uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
  const uint32_t skip = -reinterpret_cast<uintptr_t>(start) % 16;
  if (bytes < skip + 16) return;
  asm volatile(
      "cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(static_cast<const char*>(start) + skip),
      "r"((bytes - skip) / 16 * 16));
#endif
}

/// Starts to copy 16 bytes from global to shared memory; unless `valid`, zeros and reads nothing.
GUARDBIT_DEVICE void copy16_async(void* target, const void* source, bool valid) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)),
               "l"(source), "r"(valid ? 16 : 0)
               : "memory");
#else
  store16(target, valid ? load16(source) : Vec16{});
#endif
}

/// Closes a group of the copies that this thread has started.
GUARDBIT_DEVICE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits for all but the latest `kPending` of this thread's groups of copies.
template <int kPending>
GUARDBIT_DEVICE void wait_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

/// PTX's ldmatrix.x4: lane 8i + r points at row r of the 8x8 matrix that goes to word i.
GUARDBIT_DEVICE Vec16 load_matrices(const void* row) {
  Vec16 v;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.word[0]), "=r"(v.word[1]), "=r"(v.word[2]), "=r"(v.word[3])
               : "r"(shared_address(row))
               : "memory");
  return v;
}

/// Whether mma<T> exists on this GPU: Turing has none for bf16.
template <class T>
GUARDBIT_DEVICE constexpr bool has_mma() {
#if __CUDA_ARCH__ >= 800
  return true;
#else
  return std::is_same_v<T, F16>;
#endif
}

#define GUARDBIT_MMA_K16(type)                                                   \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type            \
               ".f32 "                                                           \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                  \
               : "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]), "r"(b0), "r"(b1))

/// PTX's mma.m16n8k16 with f32 accumulation: d += a b, all in that instruction's fragments.
template <class T>
GUARDBIT_DEVICE void mma(float (&d)[4], const Vec16& a, uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, F16>) {
    GUARDBIT_MMA_K16("f16");
  } else {
    GUARDBIT_MMA_K16("bf16");
  }
#else
  GUARDBIT_UNROLL
  for (int half = 0; half < 2; ++half) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a.word[2 * half]), "r"(a.word[2 * half + 1]), "r"(half == 0 ? b0 : b1));
  }
#endif
}

#undef GUARDBIT_MMA_K16

/// Launches a kernel, unless the grid is empty, and throws if CUDA refuses it.
template <class Args>
void launch(const char* name, void (*kernel)(Args), Grid grid, const Queue& queue,
            const Args& args) {
  const auto check = [name](cudaError_t status) {
    if (status == cudaSuccess) return;
    throw std::runtime_error(std::string(name) + ": " + cudaGetErrorString(status));
  };
  if (grid.blocks == 0) return;
  check(grid.blocks <= INT32_MAX ? cudaSuccess : cudaErrorInvalidConfiguration);
  constexpr int kSharedBytesWithoutAsking = 48 << 10;
  if (grid.shared_bytes > kSharedBytesWithoutAsking) {
    // Always the device's limit, so that two host threads cannot lower it for each other.
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               queue.shared_bytes));
  }
  const cudaLaunchConfig_t config{.gridDim = dim3(grid.blocks),
                                  .blockDim = dim3(grid.threads),
                                  .dynamicSmemBytes = static_cast<size_t>(grid.shared_bytes),
                                  .stream = static_cast<cudaStream_t>(queue.stream)};
  check(cudaLaunchKernelEx(&config, kernel, args));
}

}  // namespace guardbit::cuda
