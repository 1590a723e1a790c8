// guardbit::gemm_4bit, quantize_4bit and dequantize_4bit: NF4 and FP4 as bitsandbytes stores them.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>

namespace guardbit {

/// a [..., K] times the transpose of the 4-bit weight of `shape` [N, K], plus bias.
/// Differentiable in `a` and `bias`. The last three arguments come together, for nested scales.
at::Tensor gemm_4bit(const at::Tensor& a, const at::Tensor& packed, at::IntArrayRef shape,
                     const at::Tensor& absmax, int64_t blocksize, std::string_view quant_type,
                     const std::optional<at::Tensor>& bias = std::nullopt,
                     const std::optional<at::Tensor>& absmax_8bit = std::nullopt,
                     const std::optional<at::Tensor>& absmax_code = std::nullopt,
                     const std::optional<at::Tensor>& absmax_offset = std::nullopt);

/// Quantises n values to "nf4" or "fp4": uint8 packed [ceil(n/2), 1] and an f32 absmax per block.
std::tuple<at::Tensor, at::Tensor> quantize_4bit(const at::Tensor& w, int64_t blocksize,
                                                 std::string_view quant_type);

/// Decodes a 4-bit tensor of any shape in f32, and rounds it once to `dtype`.
at::Tensor dequantize_4bit(const at::Tensor& packed, at::IntArrayRef shape,
                           const at::Tensor& absmax, int64_t blocksize, std::string_view quant_type,
                           at::ScalarType dtype,
                           const std::optional<at::Tensor>& absmax_8bit = std::nullopt,
                           const std::optional<at::Tensor>& absmax_code = std::nullopt,
                           const std::optional<at::Tensor>& absmax_offset = std::nullopt);

}  // namespace guardbit
