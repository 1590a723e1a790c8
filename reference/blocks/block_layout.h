// Where a block format puts each code, scale and zero point of a matrix.
#pragma once

#include <cstdint>

#include "reference/blocks/block_format.h"
#include "reference/blocks/field.h"

namespace guardbit::reference {

/// The shape of a stack of matrices.
Shape stacked(Shape leading_axes, const Shape& matrix);

/// Where cuBLAS wants an entry of a matrix of scales.
int64_t swizzled_position(int64_t row, int64_t column, int64_t columns);

/// Its constructors throw std::invalid_argument for sizes that the format cannot hold.
struct BlockLayout {
  BlockLayout(const BlockFormat& format, int64_t rows, int64_t terms);
  /// That of codes whose last two axes have these sizes, the last one in bytes.
  static BlockLayout of_codes(const BlockFormat& format, int64_t lines, int64_t bytes_in_line);

  BlockFormat format;
  int64_t rows;
  int64_t terms;
  int64_t block_rows;  ///< Never 0, and nor is `block_terms`.
  int64_t block_terms;
  int64_t row_blocks;
  int64_t term_blocks;

  Shape code_shape;  ///< The last axis counts bytes, as that of `zero_shape` does.
  Field codes;
  Field high_bits;  ///< Those above the low four, where a format keeps them apart.

  Shape scale_shape;  ///< With any padding.
  /// By block: the element of the scales' tensor, or the byte of the codes' for an inline scale.
  Places scales;

  Shape zero_shape;
  Field zeros;  ///< By block. They are packed along N.

  int code(std::span<const uint8_t> bytes, int64_t row, int64_t k) const {
    const int low = codes.read(bytes, row, k);
    return high_bits.bits == 0 ? low : low | high_bits.read(bytes, row, k) << codes.bits;
  }
  void write_code(std::span<uint8_t> bytes, int64_t row, int64_t k, int code) const {
    codes.write(bytes, row, k, code);
    if (high_bits.bits > 0) high_bits.write(bytes, row, k, code >> codes.bits);
  }
};

}  // namespace guardbit::reference
