// A block format is data: how a matrix [N, K] is stored as small codes with a scale for each block.
#pragma once

#include <cstdint>
#include <optional>

#include "reference/blocks/element.h"

namespace guardbit::reference {

enum class Packing {
  kNone,       ///< A byte for each code.
  kLowFirst,   ///< A stream of bits, from each byte's lowest.
  kHighFirst,  ///< Each byte's first code is in its highest bits.
  kHalves,     ///< Byte j of a block holds its codes j and j + half the block.
  kAwq,        ///< Eight nibbles hold the codes 0, 2, 4, 6, 1, 3, 5, 7.
  kQ4K,        ///< GGUF's K-quants, which keep the scales of eight or sixteen blocks together.
  kQ5K,
  kQ6K
};

/// How a quantiser finds the scale from a, the block's largest magnitude. The first five give
/// powers of two. `emax` is the exponent of the largest element.
enum class ScaleRule {
  kFloor,    ///< floor(log2 a) - emax
  kCeil,     ///< ceil(log2 a) - emax
  kEven,     ///< As kFloor, after a is rounded half up to the element's precision.
  kRCeil,    ///< ceil(log2(a / the largest element))
  kNearest,  ///< round(log2 a) - emax
  kMax,      ///< a / the largest element
  kRange,    ///< a / half the elements' range
  kSigned,   ///< The value of that magnitude / the lowest element
  kNone      ///< The format says only how to decode.
};

enum class TensorScale { kNone, kMultiplies, kDivides };

/// A value is (element - zero point) × its block's scale × the tensor's scale.
struct BlockFormat {
  const Element* element = nullptr;
  int64_t block_rows = 1;   ///< 0 stands for all, here and in `block_terms`.
  int64_t block_terms = 0;  ///< Along K. The last block may be short.
  bool has_scales = true;
  /// A scale is a byte of this type, or else a number of `scale_format`, or of the working dtype.
  const Element* scale_element = nullptr;
  std::optional<Format> scale_format = kFloat32;
  TensorScale tensor_scale = TensorScale::kNone;

  int zero_point = 0;  ///< Where none are stored.
  bool has_zeros = false;
  int zero_offset = 0;  ///< It is added to those that are stored.

  Packing packing = Packing::kLowFirst;
  int word_bytes = 1;
  bool packs_rows = false;  ///< Whether the codes of a word are neighbours along N, and not K.
  bool transposed = false;  ///< Codes, scales and zero points are stored with K first.
  bool swizzled = false;    ///< Scales are in cuBLAS's tiles of 128 rows by 4 blocks.
  bool is_inline = false;   ///< Each block's scale comes before its codes, in the same tensor.

  ScaleRule rule = ScaleRule::kMax;
  Ties ties = Ties::kEven;
  double least_magnitude = 0;  ///< A smaller `a` is raised to this.
  double least_scale = 0;

  bool is_k_quant() const { return packing >= Packing::kQ4K; }
  /// As Q5_0: a block's fifth bits come before its nibbles.
  bool has_fifth_bits() const { return packing == Packing::kHalves && element->bits == 5; }
  bool stores_scales() const { return has_scales && !is_inline; }
  int code_bits() const { return packing == Packing::kNone ? 8 : element->bits; }
  /// The ends of the range of element - zero point.
  double lowest() const { return element->lowest - zero_point; }
  double highest() const { return element->highest - zero_point; }

  /// What N and K must be multiples of.
  int64_t row_multiple() const;
  int64_t term_multiple() const;

  /// Whether the same tensors stand for the same values in both.
  bool decodes_as(const BlockFormat& other) const;

  /// Throws std::invalid_argument if its settings contradict each other.
  void validate() const;
};

}  // namespace guardbit::reference
