#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "reference/array.h"

namespace guardbit::reference {

/// A rounding point: the product may be rounded before the bias is added.
inline constexpr const char* kSumBeforeBias = "sum before bias";

inline constexpr int64_t kNestedBlock = 256;

/// How many blocks hold that many elements. Throws on a block size that no format has.
int64_t block_count(int64_t elements, int64_t blocksize);

/// What each code of "nf4" or "fp4" stands for.
std::array<double, 16> code_values(std::string_view quant_type);

/// Block scales that are themselves quantised: code[absmax_8bit[j]] × absmax[j / 256] + offset.
Array nested_scales(const Indices& absmax_8bit, const Array& code, const Array& absmax,
                    const Array& offset);

/// Decodes "nf4" or "fp4" codes, two to a byte and the high nibble first, with a scale per block.
Array dequantize_4bit(std::span<const uint8_t> packed, const Shape& shape, const Array& scales,
                      int64_t blocksize, std::string_view quant_type);

/// The packed codes nearest to w, as a column of bytes, and each block's largest magnitude. A byte
/// is left open where a value nearly ties between two codes.
std::vector<Array> quantize_4bit(const Array& w, int64_t blocksize, std::string_view quant_type);

/// a · weightᵀ + bias, for a decoded weight.
Array gemm_4bit(const Array& a, Array weight, const std::optional<Array>& bias);

/// The arguments of dequantize_4bit, for a matrix.
struct PackedWeight {
  std::span<const uint8_t> packed;
  Shape shape;
  Array scales;
  int64_t blocksize;
  std::string quant_type;
};

/// a · weightᵀ + bias. Only a few rows of the weight are ever decoded at a time.
Array gemm_4bit(const Array& a, const PackedWeight& w, const std::optional<Array>& bias);

}  // namespace guardbit::reference
