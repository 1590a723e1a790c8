#include "reference/blocks/block_layout.h"

#include <fmt/format.h>
#include <stdexcept>

#include "reference/blocks/k_quants.h"
#include "reference/execution/parallel.h"

namespace guardbit::reference {
namespace {

constexpr int64_t kTileHeight = 128;
constexpr int64_t kTileWidth = 4;

int64_t inline_scale_bytes(const BlockFormat& format) {
  return format.scale_element != nullptr ? 1 : 2;
}

// The values and the bytes of what an inline format repeats.
int64_t unit_terms(const BlockFormat& format) {
  return format.is_k_quant() ? kSuperBlock : format.block_terms;
}

int64_t unit_bytes(const BlockFormat& format) {
  if (format.is_k_quant()) return super_block_bytes(format.packing);
  return inline_scale_bytes(format) + format.block_terms * format.code_bits() / 8;
}

// Where the nth code along the packed axis stands in a stream of bits.
int64_t stream_position(const BlockFormat& format, int64_t n) {
  if (format.packing == Packing::kHighFirst) return n ^ (8 / format.code_bits() - 1);
  if (format.packing == Packing::kAwq) return n - n % 8 + n % 2 * 4 + n % 8 / 2;
  if (format.packing != Packing::kHalves) return n;
  const int64_t half = format.block_terms / 2;
  return n - n % format.block_terms + 2 * (n % half) + n / half % 2;
}

// A matrix of codes, packed along its rows or its columns. Sets `shape` to that of its bytes.
Field packed_field(const BlockFormat& format, int64_t rows, int64_t columns, bool packs_rows,
                   Shape& shape) {
  const int bits = format.code_bits();
  const int64_t word = 8 * format.word_bytes;
  const int64_t words = divide_up((packs_rows ? rows : columns) * bits, word);
  const int64_t others = packs_rows ? columns : rows;
  const bool is_along_last_axis = packs_rows == format.transposed;
  shape = is_along_last_axis ? Shape{others, words} : Shape{words, others};
  shape[1] *= format.word_bytes;
  const auto place = [&](int64_t row, int64_t column) {
    const int64_t bit = stream_position(format, packs_rows ? row : column) * bits;
    const int64_t other = packs_rows ? column : row;
    if (is_along_last_axis) return other * words * word + bit;
    return (bit / word * others + other) * word + bit % word;
  };
  return {{rows, columns, place}, bits};
}

void lay_out_inline(BlockLayout& layout) {
  const BlockFormat& format = layout.format;
  const int64_t terms = unit_terms(format);
  const int64_t units = layout.terms / terms;
  const int64_t bytes = unit_bytes(format);
  const auto start = [&](int64_t row, int64_t k) { return (row * units + k / terms) * bytes; };
  const auto field = [&](int bits, const std::function<int64_t(int64_t)>& place) {
    const auto at = [&](int64_t row, int64_t k) { return 8 * start(row, k) + place(k % terms); };
    return Field{{layout.rows, layout.terms, at}, bits};
  };
  layout.code_shape = {layout.rows, units * bytes};
  layout.scales = {layout.rows, layout.term_blocks,
                   [&](int64_t row, int64_t n) { return start(row, n * layout.block_terms); }};
  if (format.is_k_quant()) {
    layout.codes = field(4, [&](int64_t k) { return low_bits_place(format.packing, k); });
    layout.high_bits = field(format.element->bits - 4,
                             [&](int64_t k) { return high_bits_place(format.packing, k); });
    return;
  }
  int64_t first = 8 * inline_scale_bytes(format);
  if (format.has_fifth_bits()) {
    layout.high_bits = field(1, [&](int64_t k) { return first + k; });
    first += terms;
  }
  const int bits = format.code_bits() - layout.high_bits.bits;
  layout.codes = field(bits, [&](int64_t k) { return first + stream_position(format, k) * bits; });
}

void lay_out_scales(BlockLayout& layout) {
  const int64_t height = layout.row_blocks;
  const int64_t width = layout.term_blocks;
  if (!layout.format.swizzled) {
    const bool transposed = layout.format.transposed;
    layout.scale_shape = transposed ? Shape{width, height} : Shape{height, width};
    layout.scales = {height, width, [&](int64_t i, int64_t j) {
                       return transposed ? j * height + i : i * width + j;
                     }};
    return;
  }
  layout.scale_shape = {round_up(height, kTileHeight), round_up(width, kTileWidth)};
  layout.scales = {height, width,
                   [&](int64_t i, int64_t j) { return swizzled_position(i, j, width); }};
}

}  // namespace

Shape stacked(Shape leading_axes, const Shape& matrix) {
  leading_axes.insert(leading_axes.end(), matrix.begin(), matrix.end());
  return leading_axes;
}

int64_t swizzled_position(int64_t row, int64_t column, int64_t columns) {
  const int64_t tile = row / kTileHeight * divide_up(columns, kTileWidth) + column / kTileWidth;
  return tile * kTileHeight * kTileWidth + row % 32 * 16 + row % kTileHeight / 32 * kTileWidth +
         column % kTileWidth;
}

BlockLayout::BlockLayout(const BlockFormat& format, int64_t rows, int64_t terms)
    : format(format),
      rows(rows),
      terms(terms),
      block_rows(format.block_rows > 0 ? format.block_rows : std::max<int64_t>(rows, 1)),
      block_terms(format.block_terms > 0 ? format.block_terms : std::max<int64_t>(terms, 1)),
      row_blocks(format.block_rows > 0 ? divide_up(rows, block_rows) : 1),
      term_blocks(format.block_terms > 0 ? divide_up(terms, block_terms) : 1) {
  if (terms % format.term_multiple() != 0) {
    throw std::invalid_argument(fmt::format("in this format K is a multiple of {}, and not {}",
                                            format.term_multiple(), terms));
  }
  if (format.packs_rows && rows % format.row_multiple() != 0) {
    throw std::invalid_argument(fmt::format("in this format N is a multiple of {}, and not {}",
                                            format.row_multiple(), rows));
  }
  if (format.is_inline) {
    lay_out_inline(*this);
    return;
  }
  codes = packed_field(format, rows, terms, format.packs_rows, code_shape);
  lay_out_scales(*this);
  if (format.element->is_integer() && 8 % format.code_bits() == 0) {
    BlockFormat of_zeros = format;
    if (format.packing == Packing::kHalves) of_zeros.packing = Packing::kLowFirst;
    zeros = packed_field(of_zeros, row_blocks, term_blocks, /*packs_rows=*/true, zero_shape);
  }
}

BlockLayout BlockLayout::of_codes(const BlockFormat& format, int64_t lines, int64_t bytes_in_line) {
  const int64_t unit = format.is_inline ? unit_bytes(format) : format.word_bytes;
  Shape sizes{lines, bytes_in_line / unit};
  if (format.transposed) std::swap(sizes[0], sizes[1]);
  int64_t& packed = sizes[format.packs_rows ? 0 : 1];
  packed = format.is_inline ? packed * unit_terms(format) : packed * unit * 8 / format.code_bits();
  BlockLayout layout(format, sizes[0], sizes[1]);
  if (layout.code_shape != Shape{lines, bytes_in_line}) {
    throw std::invalid_argument(
        fmt::format("the codes have lines of {} bytes, but this format's are a multiple of {}",
                    bytes_in_line, unit));
  }
  return layout;
}

}  // namespace guardbit::reference
