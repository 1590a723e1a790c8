// The 4-bit ops on the CPU.
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>
#include <torch/library.h>

#include <algorithm>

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

void multiply_fused(const at::Tensor& a, const HostWeight& weight, const Gemm4bitSizes& sizes,
                    const at::Tensor& out) {
  const simd::Matrix inputs = as_matrix(a);
  const simd::Matrix outputs = as_matrix(out);
  at::parallel_for(0, sizes.n, grain_size(sizes.m * sizes.k), [&](int64_t begin, int64_t end) {
    simd::multiply_4bit(inputs, weight.view(), {begin, end}, outputs);
  });
}

// Decodes a panel of rows at a time, so the f32 weight never exists whole.
void multiply_decoded(const at::Tensor& a, const HostWeight& weight, const Gemm4bitSizes& sizes,
                      const at::Tensor& out) {
  constexpr int64_t kPanelRows = 512;
  static_assert(kPanelRows % kSmallestBlocksize == 0);
  const at::Tensor scratch = at::empty({std::min(kPanelRows, sizes.n), sizes.k}, out.options());
  for (int64_t first = 0; first < sizes.n; first += kPanelRows) {
    const at::Tensor panel = scratch.narrow(0, 0, std::min(kPanelRows, sizes.n - first));
    weight.decode(first * sizes.k, panel);
    at::Tensor columns = out.narrow(1, first, panel.size(0));
    at::mm_out(columns, a, panel.t());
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

  const at::Tensor out = at::empty({sizes.m, sizes.n}, a.options().dtype(at::kFloat));
  if (sizes.m > 0) {
    const HostWeight weight(sizes.weight, packed, absmax, absmax_8bit, absmax_code, absmax_offset);
    const at::Tensor rows = dense_f32(a).view({sizes.m, sizes.k});
    (fused ? multiply_fused : multiply_decoded)(rows, weight, sizes, out);
  }
  if (bias) out.add_(bias->to(at::kFloat));
  return out.to(a.scalar_type()).view(gemm_4bit_shape(a, sizes));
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
