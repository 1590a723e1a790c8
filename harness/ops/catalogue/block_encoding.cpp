#include "harness/ops/catalogue/block_encoding.h"

#include <algorithm>
#include <cmath>

#include "harness/ops/catalogue/block_values.h"
#include "harness/tensors/tensor_values.h"
#include "reference/blocks/k_quants.h"
#include "reference/blocks/scale_rule.h"

namespace guardbit::harness {
namespace {

using reference::BlockFormat;
using reference::BlockLayout;
using reference::ScaleAndOffset;
using reference::ScaleRule;

// Threads take rows in multiples of this, so that no two write the same word.
constexpr int64_t kRowsTogether = 32;

struct BlockRange {
  double low = 0;
  double high = 0;
  bool has_nan = false;
};

// A tensor of zero bytes. The last axis of `matrix` counts bytes.
HostTensor zeroed(DType dtype, const Shape& stack, const Shape& matrix) {
  HostTensor tensor{dtype, reference::stacked(stack, matrix), {}};
  tensor.bytes.resize(tensor.size());
  tensor.shape.back() /= size_of(dtype);
  return tensor;
}

std::span<uint8_t> part_of(HostTensor& tensor, int64_t index, int64_t bytes) {
  return {reinterpret_cast<uint8_t*>(tensor.bytes.data()) + index * bytes,
          static_cast<size_t>(bytes)};
}

// Encodes one matrix.
struct Encoder {
  const Recipe& recipe;
  const BlockLayout& layout;
  const HostTensor& values;
  int64_t first_value;
  const reference::Indices& groups;
  double factor;  // What the tensor's scale multiplies by.
  bool is_activation;
  reference::Random random;
  std::span<uint8_t> codes;
  std::span<uint8_t> zeros;
  std::span<double> scales;

  // The rows of one line of blocks.
  void encode(int64_t i) const {
    const int64_t first = i * layout.block_rows;
    const int64_t height = std::min(layout.block_rows, layout.rows - first);
    std::vector<double> x(height * layout.terms);
    read_values(values, first_value + first * layout.terms, 1, x);
    const bool has_nan_code = layout.format.element->code_of(NAN) != 0;
    std::vector<BlockRange> ranges(layout.term_blocks);
    for (int64_t n = 0; n < std::ssize(x); ++n) {
      BlockRange& range = ranges[groups[n % layout.terms]];
      // A NaN goes into the scale or, in every other row, into a code that can hold it.
      const bool into_scale = layout.block_rows == 1 && (i % 2 == 0 || !has_nan_code);
      range.has_nan |= std::isnan(x[n]) && into_scale;
      x[n] = std::isnan(x[n]) && (into_scale || !has_nan_code) ? 0 : x[n] / factor;
      range.low = std::min(range.low, x[n]);
      range.high = std::max(range.high, x[n]);
    }
    const std::vector<ScaleAndOffset> blocks = store_scales(i, ranges);
    const reference::Element& element = *layout.format.element;
    const bool takes_any_code = recipe.family == "codes";
    for (int64_t row = first, n = 0; row < first + height; ++row) {
      for (int64_t k = 0; k < layout.terms; ++k, ++n) {
        const auto [scale, offset] = blocks[groups[k]];
        const double share = scale != 0 ? (x[n] + offset) / scale : layout.format.zero_point;
        layout.write_code(codes, row, k,
                          takes_any_code ? any_code(row, k) : nearest_code(element, share));
      }
    }
  }

  static int nearest_code(const reference::Element& element, double x) {
    if (element.kind != reference::Element::Kind::kExponent)
      return element.code_of(element.round(x, reference::Ties::kEven));
    return element.code_of(std::clamp(std::abs(x), element.values[0], element.highest));
  }

  // No quantiser of activations gives -128 where it divides by 127, and kernels rely on that.
  int any_code(int64_t row, int64_t k) const {
    const BlockFormat& format = layout.format;
    const int code = random.integer(position(row, k), 0, format.element->code_count() - 1);
    const double value = format.element->values[code] - format.zero_point;
    const bool is_symmetric = is_activation && format.rule == ScaleRule::kMax;
    if (!std::isfinite(value) || (is_symmetric && value < -format.highest())) return 0;
    return format.element->code_of(format.element->values[code]);
  }

  std::vector<ScaleAndOffset> store_scales(int64_t i, const std::vector<BlockRange>& ranges) const {
    const BlockFormat& format = layout.format;
    std::vector<ScaleAndOffset> blocks;
    blocks.reserve(layout.term_blocks);
    for (int64_t j = 0; j < layout.term_blocks; ++j)
      blocks.push_back(format.is_k_quant() ? k_quant_block(ranges[j])
                                           : store_block(i, j, ranges[j]));
    const int64_t together = reference::kSuperBlock / layout.block_terms;
    for (int64_t j = 0; format.is_k_quant() && j < layout.term_blocks; j += together) {
      const auto bytes = codes.subspan(layout.scales(i, j));
      write_sub_blocks(format.packing, std::span(blocks).subspan(j, together), bytes);
      for (int64_t n = 0; n < together; ++n) {
        ScaleAndOffset& block = blocks[j + n] = read_sub_block(format.packing, bytes, n);
        block.offset += format.zero_point * block.scale;
      }
    }
    return blocks;
  }

  ScaleAndOffset k_quant_block(const BlockRange& range) const {
    const BlockFormat& format = layout.format;
    if (format.zero_point == 0) return {(range.high - range.low) / format.highest(), -range.low};
    return {(range.high > -range.low ? range.high : range.low) / format.lowest()};
  }

  double scale_for(const BlockRange& range) const {
    BlockFormat format = layout.format;
    const reference::Element& element = *format.element;
    format.least_scale = 0;
    double scale = exact_scale(format, std::max(range.high, -range.low));
    if (format.has_zeros && format.has_scales)
      scale = (range.high - range.low) / (element.highest - element.lowest);
    const reference::Format& working = format_of(recipe.dtype);
    if (format.scale_element == nullptr)
      scale = std::min(scale, format.scale_format.value_or(working).max());
    const bool is_negative = format.rule == ScaleRule::kSigned && range.high > -range.low;
    return stored_scale(format, working, is_negative ? -scale : scale);
  }

  ScaleAndOffset store_block(int64_t i, int64_t j, const BlockRange& range) const {
    const BlockFormat& format = layout.format;
    const reference::Element& element = *format.element;
    const double scale = format.has_scales ? scale_for(range) : 1;
    const int64_t place = layout.scales(i, j);
    if (!format.is_inline) {
      scales[place] = range.has_nan ? NAN : scale;
    } else if (format.scale_element != nullptr) {
      codes[place] = format.scale_element->code_of(scale);
    } else {
      reference::write_float16(scale, codes.subspan(place));
    }
    if (!format.has_zeros) return {scale, format.zero_point * scale};
    // Libraries differ on a stored zero point that the offset takes out of range.
    const double least = element.lowest + std::max(format.zero_offset, 0);
    const double most = element.highest + std::min(format.zero_offset, 0);
    const double zero =
        recipe.family == "codes" || scale == 0
            ? random.fork("zeros").integer(position(i, j), least, most)
            : std::clamp(std::round(element.lowest - range.low / scale), least, most);
    layout.zeros.write(zeros, i, j, element.code_of(zero - format.zero_offset));
    return {scale, zero * scale};
  }
};

reference::Indices groups_for(const BlockLayout& layout,
                              const std::optional<reference::Random>& shuffle) {
  reference::Indices groups(layout.terms);
  for (int64_t k = 0; k < layout.terms; ++k) {
    groups[k] = k / layout.block_terms;
    if (shuffle) std::swap(groups[k], groups[shuffle->integer(k, 0, k)]);
  }
  return groups;
}

HostTensor listed(DType dtype, Shape shape, const std::function<double(int64_t)>& value) {
  HostTensor tensor = HostTensor::generate(dtype, {reference::element_count(shape)},
                                           [&](int64_t, int64_t n) { return value(n); });
  tensor.shape = std::move(shape);
  return tensor;
}

HostTensor stored_scales(const BlockFormat& format, DType dtype, Shape shape,
                         const std::vector<double>& scales) {
  return listed(dtype, std::move(shape), [&](int64_t n) -> double {
    if (is_floating(dtype)) return scales[n];
    return scales[n] == 0 ? 0 : format.scale_element->code_of(scales[n]);
  });
}

}  // namespace

double largest_magnitude(std::span<const double> values) {
  double largest = 0;
  for (const double x : values)
    largest = std::isfinite(x) ? std::max(largest, std::abs(x)) : largest;
  return largest;
}

void add_encoded(const Recipe& r, const BlockOperand& operand, const HostTensor& values,
                 Inputs& inputs) {
  const BlockFormat format = operand.format_in(inputs.scalars).value();
  const BlockLayout layout(format, values.shape.end()[-2], values.shape.back());
  const Shape stack(values.shape.begin(), values.shape.end() - 2);
  const int64_t matrices = reference::element_count(stack);
  const bool is_activation = operand.codes == kLeftOperand.codes;
  const bool is_reordered = !is_activation && r.parameters.at("reordered");
  if (is_reordered && format.is_inline) throw UsageError("inline scales cannot be reordered");
  const reference::Random random = r.random.fork(operand.codes).fork("codes");
  const reference::Indices groups =
      groups_for(layout, is_reordered ? std::optional(random.fork("groups")) : std::nullopt);

  const DType dtype = code_dtype(format);
  HostTensor codes = zeroed(dtype, stack, layout.code_shape);
  HostTensor zeros = zeroed(dtype, stack, format.has_zeros ? layout.zero_shape : Shape{0});
  const int64_t scale_count = format.is_inline ? 0 : reference::element_count(layout.scale_shape);
  std::vector<double> scales(matrices * scale_count);
  std::vector<double> tensor_scales;
  const int64_t size = layout.rows * layout.terms;
  for (int64_t e = 0; e < matrices; ++e) {
    double factor = 1;
    if (format.tensor_scale != reference::TensorScale::kNone) {
      std::vector<double> all(size);
      read_values(values, e * size, 1, all);
      factor = tensor_scales.emplace_back(tensor_scale_for(r, format, largest_magnitude(all)));
      if (format.tensor_scale == reference::TensorScale::kDivides) factor = 1 / factor;
    }
    const Encoder encoder{r,
                          layout,
                          values,
                          e * size,
                          groups,
                          factor,
                          is_activation,
                          random.fork(std::to_string(e)),
                          part_of(codes, e, std::ssize(codes.bytes) / matrices),
                          part_of(zeros, e, std::ssize(zeros.bytes) / matrices),
                          std::span(scales).subspan(e * scale_count, scale_count)};
    reference::parallel_for(reference::divide_up(layout.row_blocks, kRowsTogether), 20 * size,
                            [&](int64_t n) {
                              for (int64_t i = n * kRowsTogether;
                                   i < std::min(layout.row_blocks, (n + 1) * kRowsTogether); ++i)
                                encoder.encode(i);
                            });
  }

  inputs.tensors[operand.codes] = std::move(codes);
  if (format.has_zeros) inputs.tensors[operand.zeros()] = std::move(zeros);
  if (const std::optional<DType> of_scales = scale_dtype(format, r.dtype)) {
    const Shape shape = reference::stacked(stack, layout.scale_shape);
    inputs.tensors[operand.scales()] = stored_scales(format, *of_scales, shape, scales);
  }
  if (!tensor_scales.empty()) {
    inputs.tensors[operand.tensor_scale()] =
        listed(DType::kFloat32, stack, [&](int64_t e) { return tensor_scales[e]; });
  }
  if (is_reordered) {
    inputs.tensors[operand.groups()] =
        listed(DType::kInt32, {layout.terms}, [&](int64_t k) { return groups[k]; });
  }
}

}  // namespace guardbit::harness
