#include "reference/blocks/decode.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <algorithm>
#include <stdexcept>
#include <utility>

#include "reference/blocks/k_quants.h"
#include "reference/elementwise.h"
#include "reference/evaluator.h"

namespace guardbit::reference {
namespace {

// A vector is a matrix of one row.
BlockLayout layout_of(const BlockTensors& tensors) {
  const Shape& shape = tensors.codes.shape;
  if (shape.empty()) throw std::invalid_argument("the codes need an axis");
  return BlockLayout::of_codes(tensors.format, shape.size() > 1 ? shape.end()[-2] : 1,
                               shape.back());
}

Shape leading_axes(const Shape& shape) {
  return {shape.begin(), shape.end() - std::min<int64_t>(2, std::ssize(shape))};
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

void require_scales(const BlockTensors& tensors, const Shape& wanted) {
  if (!tensors.format.stores_scales()) {
    if (tensors.scales.empty()) return;
    throw std::invalid_argument("this format has no tensor of scales; pass None");
  }
  // Swizzled scales go by several shapes.
  const bool is_flat = tensors.format.swizzled || tensors.scale_shape.size() == 1;
  if (std::ssize(tensors.scales) != element_count(wanted) ||
      (!is_flat && without_ones(tensors.scale_shape) != without_ones(wanted))) {
    throw std::invalid_argument(fmt::format("these codes need {}scales of the shape {}, but {}",
                                            tensors.format.swizzled ? "swizzled " : "", wanted,
                                            tensors.scales.empty()
                                                ? "there are none"
                                                : fmt::format("they are {}", tensors.scale_shape)));
  }
}

template <typename T>
std::span<const T> part_of_stack(std::span<const T> all, int64_t index, int64_t size) {
  return all.subspan(index * size, size);
}

// By block.
Array scales_of(Evaluator& evaluator, const BlockMatrix& matrix, int64_t index,
                const TrackedParts& parts) {
  const BlockLayout& layout = matrix.layout;
  Array scales = evaluator.input({std::ssize(matrix.scales)}, matrix.scales);
  for (int64_t n = 0; parts.scales != nullptr && n < scales.size(); ++n) {
    scales.data[n] =
        parts.scales->data[index * element_count(layout.scale_shape) +
                           layout.scales(n / layout.term_blocks, n % layout.term_blocks)];
  }
  return scales;
}

Array with_tensor_scale(Array x, const BlockTensors& tensors, int64_t index,
                        const TrackedParts& parts) {
  if (tensors.tensor_scales.empty()) return x;
  const size_t n = index % tensors.tensor_scales.size();
  Array whole(x.evaluator, {1}, tensors.tensor_scales[n]);
  if (parts.tensor_scales != nullptr) whole.data[0] = parts.tensor_scales->data[n];
  const bool divides = tensors.format.tensor_scale == TensorScale::kDivides;
  return divides ? std::move(x) / whole : std::move(x) * whole;
}

}  // namespace

Shape BlockTensors::shape() const {
  const BlockLayout layout = layout_of(*this);
  const Shape stack = leading_axes(codes.shape);
  require_scales(*this, stacked(stack, layout.scale_shape));
  if (tensor_scales.size() > 1 && std::ssize(tensor_scales) != element_count(stack)) {
    throw std::invalid_argument(fmt::format("there are {} tensor scales for {} matrices",
                                            tensor_scales.size(), element_count(stack)));
  }
  if (zeros && layout.zero_shape.empty())
    throw std::invalid_argument("this format takes no zero points");
  if (!zeros && format.has_zeros) throw std::invalid_argument("this format needs zero points");
  if (const Shape wanted = stacked(stack, layout.zero_shape);
      zeros && without_ones(zeros->shape) != without_ones(wanted)) {
    throw std::invalid_argument(
        fmt::format("these codes need zero points of the shape {}, but they are {}; the last axes "
                    "are in bytes",
                    wanted, zeros->shape));
  }
  const auto is_block = [&](int64_t group) { return group >= 0 && group < layout.term_blocks; };
  const bool has_groups = std::ssize(groups) == layout.terms ||
                          std::ssize(groups) == layout.terms * element_count(stack);
  if (!groups.empty() &&
      (format.is_inline || !has_groups || !std::ranges::all_of(groups, is_block))) {
    throw std::invalid_argument(fmt::format("the groups must be {} numbers from 0 to {}",
                                            layout.terms, layout.term_blocks - 1));
  }
  if (codes.shape.size() == 1 && layout.rows == 1) return {layout.terms};
  return stacked(stack, {layout.rows, layout.terms});
}

BlockMatrix::BlockMatrix(const BlockTensors& tensors, int64_t index)
    : layout(layout_of(tensors)),
      scales(layout.row_blocks * layout.term_blocks, 1),
      codes_(part_of_stack(tensors.codes.data, index, element_count(layout.code_shape))),
      groups_(layout.terms),
      is_reordered_(!tensors.groups.empty()) {
  const BlockFormat& format = layout.format;
  if (!tensors.tensor_scales.empty())
    tensor_scale = tensors.tensor_scales[index % tensors.tensor_scales.size()];
  for (int64_t k = 0; k < layout.terms; ++k) {
    groups_[k] = tensors.groups.empty()
                     ? k / layout.block_terms
                     : tensors.groups[(index * layout.terms + k) % tensors.groups.size()];
  }
  if (format.zero_point != 0 || tensors.zeros) zeros.assign(scales.size(), format.zero_point);
  if (format.is_inline) {
    read_inline_scales();
    return;
  }
  const int64_t first = index * element_count(layout.scale_shape);
  const auto points =
      tensors.zeros ? part_of_stack(tensors.zeros->data, index, element_count(layout.zero_shape))
                    : std::span<const uint8_t>();
  for (int64_t i = 0, block = 0; i < layout.row_blocks; ++i) {
    for (int64_t j = 0; j < layout.term_blocks; ++j, ++block) {
      if (format.has_scales) scales[block] = tensors.scales[first + layout.scales(i, j)];
      if (tensors.zeros)
        zeros[block] = format.element->values[layout.zeros.read(points, i, j)] + format.zero_offset;
    }
  }
}

void BlockMatrix::read_inline_scales() {
  const BlockFormat& format = layout.format;
  const int64_t in_super_block = kSuperBlock / layout.block_terms;
  if (format.is_k_quant() && format.packing != Packing::kQ6K) offsets.resize(scales.size());
  for (int64_t i = 0, block = 0; i < layout.row_blocks; ++i) {
    for (int64_t j = 0; j < layout.term_blocks; ++j, ++block) {
      const auto bytes = codes_.subspan(layout.scales(i, j));
      if (!format.is_k_quant()) {
        scales[block] = format.scale_element != nullptr ? format.scale_element->values[bytes[0]]
                                                        : read_float16(bytes);
        continue;
      }
      const auto [scale, offset] = read_sub_block(format.packing, bytes, j & (in_super_block - 1));
      scales[block] = scale;
      if (!offsets.empty()) offsets[block] = offset;
    }
  }
}

void BlockMatrix::read(int64_t row, int64_t first, std::span<double> values) const {
  const double* const table = layout.format.element->values.data();
  const int64_t count = std::ssize(values);
  const LineOfField low(layout.codes, codes_, row, first);
  if (layout.high_bits.bits > 0) {
    const LineOfField high(layout.high_bits, codes_, row, first);
    for (int64_t k = 0; k < count; ++k) values[k] = table[low[k] | high[k] << 4];
  } else if (8 % layout.format.code_bits() == 0) {
    for (int64_t k = 0; k < count; ++k) values[k] = table[low[k]];
  } else {
    for (int64_t k = 0; k < count; ++k) values[k] = element(row, first + k);
  }

  const int64_t first_block = row / layout.block_rows * layout.term_blocks;
  const double whole = factor();
  for (int64_t k = 0; k < count;) {
    const int64_t group = groups_[first + k];
    const int64_t end =
        is_reordered_ ? k + 1 : std::min(count, (group + 1) * layout.block_terms - first);
    const double scale = scales[first_block + group];
    const double taken = subtracted(first_block + group);
    for (; k < end; ++k) values[k] = (values[k] * scale - taken) * whole;
  }
}

Array dequantize(Evaluator& evaluator, const BlockTensors& tensors, const TrackedParts& parts) {
  Array out(&evaluator, tensors.shape());
  for (int64_t index = 0, done = 0; done < out.size(); ++index) {
    const BlockMatrix matrix(tensors, index);
    const BlockLayout& layout = matrix.layout;
    const Array scales =
        with_tensor_scale(scales_of(evaluator, matrix, index, parts), tensors, index, parts);
    const int64_t first_code = index * element_count(layout.code_shape);
    const Array rounded = could_round(kScales, scales);
    // A kernel may scale the zero point by itself, which costs more than to subtract it first.
    Array taken(&evaluator, scales.shape);
    if (!matrix.zeros.empty()) taken = evaluator.input(scales.shape, matrix.zeros) * rounded;
    if (!matrix.offsets.empty()) {
      taken = could_round(kScales, with_tensor_scale(evaluator.input(scales.shape, matrix.offsets),
                                                     tensors, index, parts));
    }
    for (int64_t row = 0; row < layout.rows; ++row, done += layout.terms) {
      Array values(&evaluator, {layout.terms});
      Indices blocks(layout.terms);
      for (int64_t k = 0; k < layout.terms; ++k) {
        blocks[k] = matrix.block_of(row, k);
        values.data[k] = parts.elements != nullptr
                             ? parts.elements->data[first_code + layout.codes.places(row, k) / 8]
                             : Tracked{matrix.element(row, k)};
      }
      values = std::move(values) * take(rounded, blocks);
      if (!matrix.zeros.empty() || !matrix.offsets.empty())
        values = std::move(values) - take(taken, blocks);
      if (!tensors.tensor_scales.empty()) values = in_any_order(std::move(values));
      std::ranges::copy(values.data, out.data.begin() + done);
    }
  }
  return out;
}

}  // namespace guardbit::reference
