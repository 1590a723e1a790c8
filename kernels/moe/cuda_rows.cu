// The steps of the MoE ops that work row by row: staging in 16 bits, SwiGLU, and the final sum.
#include "kernels/moe/cuda_tile.cuh"

namespace guardbit::cuda {
namespace {

constexpr int kThreads = 128;

/// Calls visit(first, values) for this thread's runs of 8 in the block's row, padded with zeros.
template <class Visit>
GUARDBIT_DEVICE void for_each_run(const Staging& s, Visit visit) {
  const float* row = s.rows + block_id() * s.depth;
  const bool aligned = s.depth % 4 == 0;
  for (int64_t first = thread_id() * 8; first < s.depth; first += kThreads * 8) {
    float values[8];
    if (aligned) {
      load8(row, first, s.depth, 0, values);
    } else {
      GUARDBIT_UNROLL
      for (int i = 0; i < 8; ++i) values[i] = first + i < s.depth ? row[first + i] : 0;
    }
    visit(first, values);
  }
}

/// Reduces term(|v|) over the finite values v of the block's row.
template <class Reduce, class Term>
GUARDBIT_DEVICE float reduce_row(const Staging& s, Reduce reduce, Term term) {
  float result = 0;
  for_each_run(s, [&](int64_t, const float (&values)[8]) {
    GUARDBIT_UNROLL
    for (const float v : values) result = reduce(result, is_finite(v) ? term(fabsf(v)) : 0);
  });
  return reduce_block<kThreads>(result, reduce);
}

GUARDBIT_DEVICE float largest_in_row(const Staging& s) {
  return reduce_row(s, Max{}, [](float size) { return size; });
}

/// The power of two that moves `largest` to the top of f16's range.
GUARDBIT_DEVICE float power_for(float largest) {
  int exponent = 0;
  frexpf(largest, &exponent);
  return ldexpf(1, smaller(kScaledExponent + 1 - exponent, kLargestShift));
}

/// A row is staged as value * power / norm.
struct RowScale {
  float power = 1;
  float norm = 1;
};

GUARDBIT_DEVICE RowScale choose_scale(const Staging& s) {
  if (s.scaling == Scaling::kNone) return {};
  if (s.scaling == Scaling::kTensor) {
    return {*s.largest > kLargestUnscaled ? power_for(*s.largest) : 1};
  }
  const float largest = largest_in_row(s);
  if (largest == 0) return {};
  const float power = power_for(largest);
  if (s.scaling == Scaling::kRow) {
    return {largest < kSmallestUnscaled || largest > kLargestUnscaled ? power : 1};
  }
  // Squares are taken after the power of two, where they can neither overflow nor all vanish.
  const auto square = [power](float size) { return size * power * (size * power); };
  return {power, sqrtf(reduce_row(s, Sum{}, square))};
}

__global__ void __launch_bounds__(kThreads) find_largest(const Staging s) {
  const float largest = largest_in_row(s);
  // Floats that are not negative sort as their bits do.
  if (thread_id() == 0) atomic_max(reinterpret_cast<int*>(s.largest), bits_of(largest));
}

template <class T>
__global__ void __launch_bounds__(kThreads) stage(const Staging s) {
  const RowScale scale = choose_scale(s);
  T* staged = static_cast<T*>(s.staged) + block_id() * s.stride;
  for_each_run(s, [&](int64_t first, float (&values)[8]) {
    GUARDBIT_UNROLL
    for (float& v : values) v *= scale.power;
    if (s.scaling == Scaling::kL2) {
      GUARDBIT_UNROLL
      for (float& v : values) v /= scale.norm;
    }
    store8(staged + first, values);
  });
  if (thread_id() == 0) s.unscale[block_id()] = scale.norm / scale.power;
}

struct Swiglu {
  float* gate;
  const float* up;
  int64_t count;
};

__global__ void __launch_bounds__(kThreads) swiglu(const Swiglu args) {
  const int64_t first = (block_id() * kThreads + thread_id()) * 8;
  float gate[8];
  float up[8];
  load8(args.gate, first, args.count, 0, gate);
  load8(args.up, first, args.count, 0, up);
  GUARDBIT_UNROLL
  for (int i = 0; i < 8; ++i) gate[i] = gate[i] / (1 + expf(-gate[i])) * up[i];
  if (first + 8 <= args.count) return store8(args.gate + first, gate);
  GUARDBIT_UNROLL
  for (int i = 0; i < 8; ++i) {
    if (first + i < args.count) args.gate[first + i] = gate[i];
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads) combine_slots(const Combine c) {
  const int64_t index = block_id() * kThreads + thread_id();
  const int64_t first_pair = index / c.columns * c.slots;
  const int64_t column = index % c.columns;
  if (first_pair >= c.ids.pairs) return;
  float sum = 0;
  for (int64_t pair = first_pair; pair < first_pair + c.slots; ++pair) {
    const float term = c.weights[pair] * c.results[pair * c.columns + column];
    if (expert_id(c.ids, pair) != kWithoutExpert) sum += term;
  }
  static_cast<T*>(c.out)[index] = narrow<T>(sum);
}

}  // namespace

void launch_staging(const Queue& queue, DType dtype, const Staging& staging) {
  const Grid grid{staging.count, kThreads, kReduceBytes};
  if (staging.scaling == Scaling::kTensor) launch("staging", find_largest, grid, queue, staging);
  launch("staging", dtype == DType::kF16 ? stage<F16> : stage<Bf16>, grid, queue, staging);
}

void launch_swiglu(const Queue& queue, float* gate, const float* up, int64_t count) {
  launch("moe_ffn", swiglu, {ceil_div(count, 8 * kThreads), kThreads}, queue,
         Swiglu{gate, up, count});
}

void launch_combine(const Queue& queue, DType dtype, const Combine& combine) {
  const int64_t count = combine.ids.pairs / combine.slots * combine.columns;
  with_type(dtype, [&](auto type) {
    launch("moe_ffn", combine_slots<decltype(type)>, {ceil_div(count, kThreads), kThreads}, queue,
           combine);
  });
}

}  // namespace guardbit::cuda
