// capture_copy in one pass. The dtypes are run-time values: the kernel waits for memory, not for
// its branches, and one instance serves all 36 mixes.
#include "kernels/capture_copy/cuda.h"
#include "kernels/cuda/device.cuh"

namespace guardbit::cuda {
namespace {

constexpr int kThreads = 256;

__host__ GUARDBIT_DEVICE int size_of(DType dtype) { return dtype == DType::kF32 ? 4 : 2; }

GUARDBIT_DEVICE char* address(const StridedMatrix& m, int64_t row, int64_t column) {
  return static_cast<char*>(m.data) +
         (row * m.row_stride + column * m.column_stride) * size_of(m.dtype);
}

/// The bits of up to eight elements, laid out as in memory.
struct Elements {
  Vec16 part[2];
};

template <int kWidth>
GUARDBIT_DEVICE Elements load(const char* source, DType dtype) {
  Elements e{};
  if constexpr (kWidth == 8) {
    e.part[0] = load16(source);
    if (dtype == DType::kF32) e.part[1] = load16(source + 16);
  } else {
    e.part[0].word[0] = dtype == DType::kF32 ? *reinterpret_cast<const uint32_t*>(source)
                                             : *reinterpret_cast<const uint16_t*>(source);
  }
  return e;
}

template <int kWidth>
GUARDBIT_DEVICE void store(char* target, DType dtype, const Elements& e) {
  if constexpr (kWidth == 8) {
    store16(target, e.part[0]);
    if (dtype == DType::kF32) store16(target + 16, e.part[1]);
  } else if (dtype == DType::kF32) {
    *reinterpret_cast<uint32_t*>(target) = e.part[0].word[0];
  } else {
    *reinterpret_cast<uint16_t*>(target) = static_cast<uint16_t>(e.part[0].word[0]);
  }
}

struct Values {
  float at[8];
};

template <class T>
GUARDBIT_DEVICE Values unpack8(const Vec16& bits) {
  Values v;
  GUARDBIT_UNROLL
  for (int i = 0; i < 4; ++i) {
    const Float2 pair = unpack<T>(bits.word[i]);
    v.at[2 * i] = pair.x;
    v.at[2 * i + 1] = pair.y;
  }
  return v;
}

template <class T>
GUARDBIT_DEVICE Elements pack8(const Values& v) {
  Elements e{};
  GUARDBIT_UNROLL
  for (int i = 0; i < 4; ++i) e.part[0].word[i] = pack<T>(v.at[2 * i], v.at[2 * i + 1]);
  return e;
}

GUARDBIT_DEVICE Values to_values(const Elements& e, DType dtype) {
  if (dtype == DType::kBf16) return unpack8<Bf16>(e.part[0]);
  if (dtype == DType::kF16) return unpack8<F16>(e.part[0]);
  Values v;
  GUARDBIT_UNROLL
  for (int i = 0; i < 8; ++i) v.at[i] = float_of(e.part[i / 4].word[i % 4]);
  return v;
}

GUARDBIT_DEVICE Elements to_elements(const Values& v, DType dtype) {
  if (dtype == DType::kBf16) return pack8<Bf16>(v);
  if (dtype == DType::kF16) return pack8<F16>(v);
  Elements e;
  GUARDBIT_UNROLL
  for (int i = 0; i < 8; ++i) e.part[i / 4].word[i % 4] = bits_of(v.at[i]);
  return e;
}

template <int kWidth>
__global__ void __launch_bounds__(kThreads) capture_copy(const CaptureCopy c) {
  const uint64_t index = block_id() * kThreads + thread_id();
  const uint64_t per_row = c.columns / kWidth;
  const int64_t row = index / per_row;
  const int64_t column = (index - row * per_row) * kWidth;
  if (row >= c.rows) return;

  Elements e = load<kWidth>(address(c.hidden, row, column), c.hidden.dtype);
  if (c.residual.data != nullptr) {
    const Elements r = load<kWidth>(address(c.residual, row, column), c.residual.dtype);
    Values sum = to_values(e, c.hidden.dtype);
    const Values residual = to_values(r, c.residual.dtype);
    GUARDBIT_UNROLL
    for (int i = 0; i < 8; ++i) sum.at[i] += residual.at[i];
    e = to_elements(sum, c.sum_type);
  }
  if (c.sum_type != c.target.dtype) e = to_elements(to_values(e, c.sum_type), c.target.dtype);
  store<kWidth>(address(c.target, row, column), c.target.dtype, e);
}

bool has_aligned_rows(const StridedMatrix& m) {
  return m.column_stride == 1 && reinterpret_cast<uintptr_t>(m.data) % 16 == 0 &&
         m.row_stride * size_of(m.dtype) % 16 == 0;
}

}  // namespace

void launch_capture_copy(const Queue& queue, const CaptureCopy& copy) {
  const bool wide = copy.columns % 8 == 0 && has_aligned_rows(copy.target) &&
                    has_aligned_rows(copy.hidden) &&
                    (copy.residual.data == nullptr || has_aligned_rows(copy.residual));
  const Grid grid{ceil_div(copy.rows * copy.columns / (wide ? 8 : 1), kThreads), kThreads};
  launch("capture_copy", wide ? capture_copy<8> : capture_copy<1>, grid, queue, copy);
}

}  // namespace guardbit::cuda
