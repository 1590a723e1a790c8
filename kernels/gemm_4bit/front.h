// What every backend of the 4-bit ops calls first.
#pragma once

#include <string>
#include <vector>

#include "kernels/gemm_4bit/codes.h"
#include "kernels/gemm_4bit/gemm_4bit.h"

namespace guardbit {

struct QuantSizes {
  QuantType type;
  int64_t elements;
  int64_t blocksize;
  /// The last block may be short.
  int64_t blocks;
  bool nested;
};

struct Gemm4bitSizes {
  /// The product of all axes of `a` but the last.
  int64_t m;
  int64_t n;
  int64_t k;
  QuantSizes weight;
};

/// Checks the arguments of gemm_4bit. Bias has the dtype of `a`; absmax_offset any working dtype.
Gemm4bitSizes check_gemm_4bit(const at::Tensor& a, const at::Tensor& packed, at::IntArrayRef shape,
                              const at::Tensor& absmax, int64_t blocksize,
                              std::string_view quant_type, const std::optional<at::Tensor>& bias,
                              const std::optional<at::Tensor>& absmax_8bit,
                              const std::optional<at::Tensor>& absmax_code,
                              const std::optional<at::Tensor>& absmax_offset);

/// Checks the arguments of quantize_4bit.
QuantSizes check_quantize_4bit(const at::Tensor& w, int64_t blocksize, std::string_view quant_type);

/// Checks the arguments of dequantize_4bit.
QuantSizes check_dequantize_4bit(const at::Tensor& packed, at::IntArrayRef shape,
                                 const at::Tensor& absmax, int64_t blocksize,
                                 std::string_view quant_type, at::ScalarType dtype,
                                 const std::optional<at::Tensor>& absmax_8bit,
                                 const std::optional<at::Tensor>& absmax_code,
                                 const std::optional<at::Tensor>& absmax_offset);

/// Has the last word on fusing, once a backend's heuristic has said whether it is `wanted`.
/// A fused kernel needs rows of whole blocks: if it is wanted and they are not, this warns, once
/// per (K, blocksize) in the process, and says no.
bool may_fuse(bool wanted, const Gemm4bitSizes& sizes);

/// The text of that warning.
std::string unaligned_warning(int64_t k, int64_t blocksize);

/// The heuristic of the CPU and portable paths.
bool host_wants_fused(const Gemm4bitSizes& sizes);

/// The bytes of `packed`, whatever dtype holds them, as a dense 1-D uint8 tensor.
at::Tensor packed_bytes(const at::Tensor& packed);

/// The shape of the result: that of `a`, with N for K.
std::vector<int64_t> gemm_4bit_shape(const at::Tensor& a, const Gemm4bitSizes& sizes);

}  // namespace guardbit
