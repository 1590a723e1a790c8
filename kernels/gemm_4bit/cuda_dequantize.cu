// Decodes a whole 4-bit weight.
#include "kernels/gemm_4bit/cuda_scale.cuh"

namespace guardbit::cuda {
namespace {

constexpr int kThreads = 256;
// A thread decodes this many words of eight codes, and loads them all before it uses the first.
constexpr int kWords = 4;

struct Dequantize {
  PackedWeight weight;
  void* out;
};

GUARDBIT_DEVICE uint32_t load_codes(const uint8_t* codes, int64_t first, int64_t count) {
  if (first + 8 <= count) return *reinterpret_cast<const uint32_t*>(codes + first / 2);
  uint32_t word = 0;
  for (int i = 0; first + 2 * i < count; ++i) word |= uint32_t{codes[first / 2 + i]} << (8 * i);
  return word;
}

template <class T>
__global__ void __launch_bounds__(kThreads) dequantize(const __grid_constant__ Dequantize args) {
  const PackedWeight& w = args.weight;
  const int64_t count = w.rows * w.depth;
  const int64_t start = (block_id() * kWords * kThreads + thread_id()) * 8;

  uint32_t words[kWords] = {};
  StoredScale scales[kWords] = {};
  GUARDBIT_UNROLL
  for (int j = 0; j < kWords; ++j) {
    const int64_t first = start + j * kThreads * 8;
    if (first >= count) continue;
    words[j] = load_codes(w.codes, first, count);
    scales[j] = load_scale(w, first >> w.block_shift);
  }

  float* table = shared_memory<float>();
  if (thread_id() < 16) table[thread_id()] = w.table[thread_id()];
  sync_block();

  T* out = static_cast<T*>(args.out);
  GUARDBIT_UNROLL
  for (int j = 0; j < kWords; ++j) {
    const int64_t first = start + j * kThreads * 8;
    const float scale = decode_scale(w, scales[j]);
    float values[8];
    GUARDBIT_UNROLL
    for (int i = 0; i < 8; ++i) values[i] = table[words[j] >> (4 * (i ^ 1)) & 15] * scale;
    if (first + 8 <= count) {
      store8(out + first, values);
      continue;
    }
    GUARDBIT_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (first + i < count) out[first + i] = narrow<T>(values[i]);
    }
  }
}

}  // namespace

void launch_dequantize(const Queue& queue, DType dtype, const PackedWeight& weight, void* out) {
  const Grid grid{ceil_div(weight.rows * weight.depth, 8 * kWords * kThreads), kThreads,
                  sizeof(weight.table)};
  with_type(dtype, [&](auto type) {
    launch("dequantize_4bit", dequantize<decltype(type)>, grid, queue, Dequantize{weight, out});
  });
}

}  // namespace guardbit::cuda
