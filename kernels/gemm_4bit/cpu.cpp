// The 4-bit ops on the CPU.
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>
#include <torch/library.h>

#include <algorithm>
#include <vector>

#include "kernels/bf16_product.h"
#include "kernels/gemm_4bit/front.h"
#include "kernels/gemm_4bit/simd.h"
#include "kernels/observer.h"
#include "kernels/support.h"

namespace guardbit {
namespace {

// A weight as the vectorised loops want it, which keeps alive any dense copy that it had to make.
class HostWeight {
 public:
  HostWeight(const QuantSizes& sizes, const at::Tensor& packed, const at::Tensor& absmax,
             const std::optional<at::Tensor>& absmax_8bit,
             const std::optional<at::Tensor>& absmax_code,
             const std::optional<at::Tensor>& absmax_offset) {
    view_.bytes = hold<uint8_t>(packed_bytes(packed));
    view_.type = sizes.type;
    view_.blocksize = sizes.blocksize;
    view_.absmax = hold<float>(absmax);
    if (sizes.nested) {
      view_.absmax_8bit = hold<uint8_t>(*absmax_8bit);
      view_.absmax_code = hold<float>(*absmax_code);
      view_.absmax_offset = *hold<float>(absmax_offset->to(at::kFloat));
    }
  }

  const simd::Packed& view() const { return view_; }

  // Fills dense `out` with the elements from `first` on, a multiple of the smallest block.
  void decode(int64_t first, const at::Tensor& out) const {
    constexpr int64_t kGroup = kSmallestBlocksize;
    const int64_t count = out.numel();
    const simd::Matrix flat = as_matrix(out.view({1, count}));
    at::parallel_for(
        0, ceil_div(count, kGroup), grain_size(kGroup), [&](int64_t begin, int64_t end) {
          simd::decode_4bit(view_, {first + begin * kGroup, first + std::min(end * kGroup, count)},
                            flat, begin * kGroup);
        });
  }

 private:
  template <class T>
  const T* hold(const at::Tensor& tensor) {
    return held_.emplace_back(tensor.contiguous()).const_data_ptr<T>();
  }

  std::vector<at::Tensor> held_;
  simd::Packed view_;
};

// Adds the bias to f32 sums, and rounds them into `out`.
void round_into(const at::Tensor& out, const at::Tensor& sums, const at::Tensor& bias) {
  if (bias.defined()) sums.add_(bias.to(at::kFloat));
  out.copy_(sums);
}

void multiply_fused(const at::Tensor& a, const HostWeight& weight, const at::Tensor& bias,
                    const Gemm4bitSizes& sizes, const at::Tensor& out) {
  const at::Tensor flat = a.reshape({sizes.m, sizes.k});
  // A line between rows keeps those of a power-of-two length out of each other's sets in the cache.
  const int64_t stride = sizes.k + 16;
  const at::Tensor inputs = at::empty({sizes.m, stride}, a.options().dtype(at::kFloat));
  const at::Tensor sums = at::empty(out.sizes(), inputs.options());
  std::vector<simd::RowProduct> rows;
  for (int64_t row = 0; row < sizes.m; ++row) {
    float* input = inputs.data_ptr<float>() + row * stride;
    simd::arrange_for_4bit(as_matrix(flat), row, input);
    rows.push_back({input, sums.data_ptr<float>() + row * sizes.n});
  }
  const simd::Format result = as_matrix(out).format;
  at::parallel_for(0, sizes.n, grain_size(sizes.m * sizes.k), [&](int64_t begin, int64_t end) {
    simd::multiply_4bit(rows, weight.view(), sizes.k, {begin, end}, result);
  });
  round_into(out, sums, bias);
}

void multiply_fused_in_bf16(const at::Tensor& a, const HostWeight& weight, const at::Tensor& bias,
                            const Gemm4bitSizes& sizes, const at::Tensor& out) {
  const at::Tensor inputs =
      a.reshape({-1, 8, 4}).transpose(1, 2).contiguous().view({sizes.m, sizes.k});
  const at::Tensor sums = at::empty(out.sizes(), a.options().dtype(at::kFloat));
  const std::vector<simd::Bf16Row> rows = bf16_rows(inputs, sums);
  at::parallel_for(0, sizes.n, grain_size(sizes.m * sizes.k), [&](int64_t begin, int64_t end) {
    simd::multiply_bf16(rows, weight.view(), sizes.k, {begin, end});
  });
  round_into(out, sums, bias);
}

// Decodes a panel of rows at a time, so neither the weight nor the result exists whole in f32.
void multiply_decoded(const at::Tensor& a, const HostWeight& weight, const at::Tensor& bias,
                      const Gemm4bitSizes& sizes, const at::Tensor& out) {
  constexpr int64_t kPanelRows = 512;
  static_assert(kPanelRows % kSmallestBlocksize == 0);
  const bool in_bf16 = multiplies_in_bf16(a);
  const at::Tensor inputs = (in_bf16 ? a.contiguous() : dense_f32(a)).view({sizes.m, sizes.k});
  const int64_t widest = std::min(kPanelRows, sizes.n);
  const at::Tensor all_weights = at::empty({widest, sizes.k}, inputs.options());
  const at::Tensor all_sums = at::empty({sizes.m, widest}, a.options().dtype(at::kFloat));
  for (int64_t first = 0; first < sizes.n; first += kPanelRows) {
    const int64_t width = std::min(kPanelRows, sizes.n - first);
    const at::Tensor weights = all_weights.narrow(0, 0, width);
    at::Tensor sums = all_sums.narrow(1, 0, width);
    weight.decode(first * sizes.k, weights);
    if (in_bf16) {
      multiply_bf16(inputs, weights, sums);
    } else {
      at::mm_out(sums, inputs, weights.t());
    }
    round_into(out.narrow(1, first, width), sums,
               bias.defined() ? bias.narrow(0, first, width) : bias);
  }
}

at::Tensor gemm_4bit_cpu(const at::Tensor& a, const at::Tensor& packed, at::IntArrayRef shape,
                         const at::Tensor& absmax, int64_t blocksize, std::string_view quant_type,
                         const std::optional<at::Tensor>& bias,
                         const std::optional<at::Tensor>& absmax_8bit,
                         const std::optional<at::Tensor>& absmax_code,
                         const std::optional<at::Tensor>& absmax_offset) {
  const Gemm4bitSizes sizes = check_gemm_4bit(a, packed, shape, absmax, blocksize, quant_type, bias,
                                              absmax_8bit, absmax_code, absmax_offset);
  const PlainMathScope plain;
  const bool fused = may_fuse(host_wants_fused(sizes), sizes);
  announce_path(fused ? "fused" : "dequantize");

  const at::Tensor out = at::empty({sizes.m, sizes.n}, a.options());
  if (sizes.m > 0) {
    const HostWeight weight(sizes.weight, packed, absmax, absmax_8bit, absmax_code, absmax_offset);
    const auto fusing = multiplies_in_bf16(a) ? multiply_fused_in_bf16 : multiply_fused;
    (fused ? fusing : multiply_decoded)(a, weight, bias.value_or(at::Tensor()), sizes, out);
  }
  return out.view(gemm_4bit_shape(a, sizes));
}

std::tuple<at::Tensor, at::Tensor> quantize_4bit_cpu(const at::Tensor& w, int64_t blocksize,
                                                     std::string_view quant_type) {
  const QuantSizes sizes = check_quantize_4bit(w, blocksize, quant_type);
  const PlainMathScope plain;
  announce_path("vectorised");
  const at::Tensor flat = w.reshape({1, sizes.elements});
  const simd::Matrix values = as_matrix(flat);
  at::Tensor packed = at::empty({ceil_div(sizes.elements, 2), 1}, w.options().dtype(at::kByte));
  at::Tensor absmax = at::empty({sizes.blocks}, w.options().dtype(at::kFloat));
  auto* bytes = packed.data_ptr<uint8_t>();
  auto* scales = absmax.data_ptr<float>();
  at::parallel_for(0, sizes.blocks, grain_size(blocksize), [&](int64_t begin, int64_t end) {
    simd::encode_4bit(values, sizes.type, blocksize, {begin, end}, bytes, scales);
  });
  return {std::move(packed), std::move(absmax)};
}

at::Tensor dequantize_4bit_cpu(const at::Tensor& packed, at::IntArrayRef shape,
                               const at::Tensor& absmax, int64_t blocksize,
                               std::string_view quant_type, at::ScalarType dtype,
                               const std::optional<at::Tensor>& absmax_8bit,
                               const std::optional<at::Tensor>& absmax_code,
                               const std::optional<at::Tensor>& absmax_offset) {
  const QuantSizes sizes = check_dequantize_4bit(packed, shape, absmax, blocksize, quant_type,
                                                 dtype, absmax_8bit, absmax_code, absmax_offset);
  const PlainMathScope plain;
  announce_path("vectorised");
  at::Tensor out = at::empty(shape, packed.options().dtype(dtype));
  HostWeight(sizes, packed, absmax, absmax_8bit, absmax_code, absmax_offset).decode(0, out);
  return out;
}

}  // namespace

TORCH_LIBRARY_IMPL(guardbit, CPU, m) {
  m.impl("gemm_4bit", gemm_4bit_cpu);
  m.impl("quantize_4bit", quantize_4bit_cpu);
  m.impl("dequantize_4bit", dequantize_4bit_cpu);
}

}  // namespace guardbit
