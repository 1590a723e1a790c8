// Kernels that mishandle the last tile of an axis: they drop it, or count its padding.
#include <fmt/format.h>
#include <algorithm>

#include "harness/causes/families.h"

namespace guardbit::harness::causes {
namespace {

constexpr int64_t kLargestTile = 65536;

// A tensor with another length along an axis, counted from the end; new elements are `fill`.
HostTensor resized(const HostTensor& tensor, size_t from_end, int64_t length, std::byte fill) {
  const size_t axis = tensor.shape.size() - from_end;
  HostTensor result{tensor.dtype, tensor.shape, {}};
  result.shape[axis] = length;
  const int64_t step =
      reference::element_count(std::span(tensor.shape).subspan(axis + 1)) * size_of(tensor.dtype);
  const int64_t block = tensor.shape[axis] * step;
  for (auto from = tensor.bytes.begin(); from != tensor.bytes.end(); from += block) {
    const size_t end = result.bytes.size() + length * step;
    result.bytes.insert(result.bytes.end(), from, from + std::min(block, length * step));
    result.bytes.resize(end, fill);
  }
  return result;
}

// Cuts an axis, or pads it with zeros that no mask hides.
Variant with_length(const Op& op, const std::string& axis, int64_t length) {
  return {[&op, axis, length](Inputs& inputs) {
    for (auto& [name, tensor] : inputs.tensors) {
      const Argument& argument = op.argument(name);
      const auto found = std::ranges::find(argument.axes, axis);
      if (found == argument.axes.end()) continue;
      tensor = resized(tensor, argument.axes.end() - found, length,
                       std::byte(argument.kind == Kind::kMask ? 1 : 0));
    }
  }};
}

// In a sum of products, zeros in one factor drop terms and leave every size as it is.
Variant with_zeros_from(const std::string& name, int64_t length) {
  return {[=](Inputs& inputs) {
    HostTensor& tensor = inputs.tensors.at(name);
    tensor = resized(resized(tensor, 1, length, {}), 1, tensor.shape.back(), {});
  }};
}

std::optional<std::string> factor_along(const Analysis& analysis, const std::string& axis) {
  if (!analysis.has_point(reference::kProducts)) return std::nullopt;
  for (const std::string& name : analysis.floating_arguments()) {
    const Names& axes = analysis.op.argument(name).axes;
    if (axes.size() > 1 && axes.back() == axis) return name;
  }
  return std::nullopt;
}

// Whether each position along an axis only has outputs of its own, which then grow with it.
bool is_independent(Analysis& analysis, const std::string& axis, int64_t size) {
  if (analysis.op.row_count(analysis.inputs) > 0 && axis == analysis.op.dimensions[0]) return true;
  if (!analysis.has_point(reference::kProducts) || analysis.outputs.size() > 1) return false;
  Variant longer = with_length(analysis.op, axis, size + 1);
  longer.witness = 0;
  const std::optional<Arrays> results = analysis.predict(analysis.worst.inputs, longer);
  return !results || (*results)[0].shape != analysis.worst.outputs[0].right.shape;
}

}  // namespace

std::vector<std::pair<int64_t, std::string>> dropped_tails(const std::string& axis, int64_t size) {
  std::vector<std::pair<int64_t, std::string>> tails;
  const auto add = [&](int64_t count, const std::string& remark) {
    const auto length = [](const auto& tail) { return tail.first; };
    if (count == 0 || count >= size || std::ranges::count(tails, size - count, length) > 0) return;
    tails.emplace_back(size - count, fmt::format("the last {} of the {} terms along {}{}", count,
                                                 size, axis, remark));
  };
  add(1, "");
  for (int64_t tile = kLargestTile; tile > 1; tile /= 2) {
    if (tile < size) add(size % tile, fmt::format(", which do not fill a tile of {},", tile));
  }
  for (const int64_t tile : {16, 32, 64, 128}) {
    if (size % tile == 0) add(tile, ", a whole tile,");
  }
  return tails;
}

Indices padded_lengths(int64_t size) {
  Indices lengths;
  for (int64_t tile = 2; tile < 2 * size || tile <= 256; tile *= 2) {
    const int64_t length = (size + tile - 1) / tile * tile;
    if (length > (lengths.empty() ? size : lengths.back())) lengths.push_back(length);
  }
  return lengths;
}

Hypotheses tail_hypotheses(Analysis& analysis) {
  Hypotheses hypotheses;
  if (!analysis.has_point(reference::kPartialSums)) return hypotheses;
  for (const auto& [axis, size] : analysis.op.axis_sizes(analysis.inputs)) {
    const std::optional<std::string> factor = factor_along(analysis, axis);
    if (!factor && is_independent(analysis, axis, size)) continue;
    const bool indexed = std::ranges::count(analysis.op.arguments, axis, &Argument::indexes) > 0;
    if (!indexed) {
      for (const auto& [length, words] : dropped_tails(axis, size)) {
        hypotheses.push_back(
            {{"dropped tail", words + (size - length == 1 ? " is dropped" : " are dropped")},
             factor ? with_zeros_from(*factor, length) : with_length(analysis.op, axis, length)});
      }
    }
    // Zeros change a softmax or a mean, but no sum of products.
    if (factor ||
        (analysis.has_point(reference::kProducts) && !analysis.has_point("log-sum-exp")) ||
        axis == analysis.op.dimensions[0])
      continue;
    for (const int64_t length : padded_lengths(size)) {
      hypotheses.push_back(
          {{"padding counted",
            fmt::format("the zeros that pad {} from {} to {} are counted", axis, size, length)},
           with_length(analysis.op, axis, length)});
    }
  }
  return hypotheses;
}

}  // namespace guardbit::harness::causes
