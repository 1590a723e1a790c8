// The 4-bit formats of bitsandbytes. Free of LibTorch.
//
// Element i of the flattened weight is in byte i/2, an even i in the high nibble, and its value is
// table[code] * scale[i / blocksize].
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace guardbit {

enum class QuantType { kNf4, kFp4 };

using CodeTable = std::array<float, 16>;

/// Quantiles of the normal distribution, scaled to [-1, 1].
inline constexpr CodeTable kNf4Table = {
    -0x1.000000p+0F, -0x1.647362p-1F, -0x1.0cd660p-1F, -0x1.946540p-2F,
    -0x1.23449ap-2F, -0x1.7a6a7ep-3F, -0x1.74f0e2p-4F, 0x0.0p+0F,
    0x1.45f5fep-4F,  0x1.4995c6p-3F,  0x1.f809bap-3F,  0x1.5a0674p-2F,
    0x1.c34970p-2F,  0x1.200f56p-1F,  0x1.722766p-1F,  0x1.000000p+0F};

/// Bit 3 is the sign.
inline constexpr CodeTable kFp4Table = {
    0.0F, 1.0F / 192,  2.0F / 3,  1.0F,  1.0F / 3,  1.0F / 2,  1.0F / 6,  1.0F / 4,
    0.0F, -1.0F / 192, -2.0F / 3, -1.0F, -1.0F / 3, -1.0F / 2, -1.0F / 6, -1.0F / 4};

constexpr const CodeTable& code_table(QuantType type) {
  return type == QuantType::kNf4 ? kNf4Table : kFp4Table;
}

/// How to pick a code: count the midpoints below the scaled value, and take that entry of `codes`.
struct Quantizer {
  /// In the order of their values. Of FP4's two zeros, code 0 comes first.
  std::array<uint8_t, 16> codes;
  std::array<float, 15> midpoints;
};

constexpr Quantizer quantizer(QuantType type) {
  Quantizer result{{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}, {}};
  if (type == QuantType::kFp4)
    result.codes = {11, 10, 13, 12, 15, 14, 9, 0, 8, 1, 6, 7, 4, 5, 2, 3};
  const CodeTable& table = code_table(type);
  for (size_t i = 0; i < result.midpoints.size(); ++i) {
    result.midpoints[i] = (table[result.codes[i]] + table[result.codes[i + 1]]) / 2;
  }
  return result;
}

/// A block is scaled by the larger of this and its absmax. As in the CPU quantiser of bitsandbytes,
/// a whole block is multiplied by the reciprocal, while a short last block is divided by the scale
/// and stores it as its absmax.
inline constexpr float kSmallestScale = 1e-38F;

inline constexpr int64_t kSmallestBlocksize = 32;
inline constexpr int64_t kLargestBlocksize = 4096;

/// Nested scale j is absmax_code[absmax_8bit[j]] * absmax[j / 256] + absmax_offset, each step
/// rounded to f32.
inline constexpr int64_t kNestedBlocksize = 256;
inline constexpr int64_t kNestedCodes = 256;

}  // namespace guardbit
