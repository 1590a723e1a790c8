#include "harness/cases/drawn_inputs.h"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <numeric>

#include "harness/ops/choices.h"

namespace guardbit::harness {
namespace {

// Gaps may take this many elements, or 16 times as many as the tensor has.
constexpr int64_t kAffordableGaps = 1 << 16;

HostTensor with_each(const HostTensor& tensor, const std::function<double(int64_t n)>& value) {
  HostTensor changed = HostTensor::generate(tensor.dtype, {tensor.size()},
                                            [&](int64_t, int64_t n) { return value(n); });
  changed.shape = tensor.shape;
  return changed;
}

// All over the axis, on a few positions, or at its ends. Negative ones have a meaning, and stay.
HostTensor other_positions(const HostTensor& positions, int64_t count, Choices choices) {
  std::vector<int64_t> few;
  if (choices.chance(0.2)) few = {0, count - 1};
  for (int n = choices.chance(0.2) ? 3 : 0; n > 0; --n) few.push_back(choices.below(count));
  std::vector<double> values = positions.values();
  for (double& x : values) {
    if (x >= 0) x = few.empty() ? choices.below(count) : choices.one_of(few);
  }
  return with_each(positions, [&](int64_t n) { return values[n]; });
}

HostTensor with_few_bits(const HostTensor& tensor, int bits) {
  return tensor.map(tensor.dtype, [bits](double x) {
    int exponent = 0;
    const double fraction = std::frexp(x, &exponent);
    return std::ldexp(std::trunc(std::ldexp(fraction, bits)), exponent - bits);
  });
}

// The axes in any order, with steps, a gap after one axis, and an offset.
Strides other_strides(const Shape& shape, Choices& choices) {
  std::vector<size_t> order(shape.size());  // Innermost axis first.
  std::iota(order.rbegin(), order.rend(), 0);
  if (order.size() > 2 && choices.chance(0.2)) {  // Channels last.
    std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  } else if (choices.chance(0.35)) {
    for (size_t n = order.size(); n > 1; --n) std::swap(order[n - 1], order[choices.below(n)]);
  }
  Strides result{Shape(shape.size()), choices.chance(0.3) ? choices.between(1, 32) : 0};
  const size_t padded = choices.below(shape.size());
  int64_t stride = choices.chance(0.25) ? choices.spread(2, 16) : 1;
  for (const size_t axis : order) {
    result.strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
    if (axis != order[padded]) continue;
    const int64_t multiple = int64_t{1} << choices.between(3, 10);
    stride =
        choices.chance(0.3) ? (stride / multiple + 1) * multiple : stride + choices.spread(1, 4096);
  }
  return result;
}

// Each position along the axis holds the values of the first.
HostTensor broadcast_along(const HostTensor& tensor, size_t axis) {
  const int64_t inner = reference::element_count(std::span(tensor.shape).subspan(axis + 1));
  return with_each(
      tensor, [&](int64_t n) { return tensor.at(n - n / inner % tensor.shape[axis] * inner); });
}

void lay_out(const Op& op, const std::string& name, Choices choices, Inputs& inputs) {
  HostTensor& tensor = inputs.tensors.at(name);
  const Argument& argument = op.argument(name);
  const bool is_callers = !argument.is_weight && argument.kind != Kind::kObject;
  if (!is_callers || tensor.shape.empty() || tensor.size() == 0 || choices.chance(0.3)) return;
  Strides where = other_strides(tensor.shape, choices);
  const bool may_repeat = argument.kind <= Kind::kAnyFloat && !argument.is_fixed &&
                          std::ranges::count(op.written_arguments(), name) == 0;
  if (const size_t axis = choices.below(tensor.shape.size()); may_repeat && choices.chance(0.12)) {
    tensor = broadcast_along(tensor, axis);
    where.strides[axis] = 0;
  }
  int64_t extent = 1;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis)
    extent += (tensor.shape[axis] - 1) * where.strides[axis];
  if (extent <= std::max(kAffordableGaps, 16 * tensor.size())) inputs.strides[name] = where;
}

}  // namespace

Inputs with_draw(const Op& op, Inputs inputs, const Draw& draw) {
  inputs.scalars.update(draw.scalars);
  for (auto& [name, tensor] : inputs.tensors) {
    const Argument& argument = op.argument(name);
    if (draw.indices && argument.indexes) {
      tensor = other_positions(tensor, op.axis_sizes(inputs).at(*argument.indexes),
                               Choices(*draw.indices, name));
    }
    if (draw.bits > 0 && argument.kind <= Kind::kAnyFloat && !argument.is_limited)
      tensor = with_few_bits(tensor, draw.bits);
    if (std::ranges::count(draw.emptied, name) > 0 && tensor.size() > 0) {
      const int64_t count = tensor.shape.size() > 1 ? tensor.shape.back() : 1;
      tensor = with_each(
          tensor, [&](int64_t n) { return n < count ? -reference::kInfinity : tensor.at(n); });
    }
    if (draw.layouts) lay_out(op, name, Choices(*draw.layouts, name), inputs);
  }
  return inputs;
}

Names in_words(const Draw& draw) {
  Names words;
  for (const auto& [name, value] : draw.scalars.items()) {
    words.push_back(value.is_number_float() ? fmt::format("{}={:.4g}", name, value.get<double>())
                                            : name + "=" + plain(value));
  }
  if (draw.indices) words.emplace_back("other-indices");
  if (draw.layouts) words.emplace_back("other-layouts");
  if (draw.any_sign) words.emplace_back("any-sign");
  if (draw.exponent != 0) words.push_back(fmt::format("times-2^{}", draw.exponent));
  if (draw.bits > 0) words.push_back(fmt::format("{}-bit-values", draw.bits));
  if (!draw.emptied.empty()) words.push_back("empty-" + join(draw.emptied, "-"));
  return words;
}

}  // namespace guardbit::harness
