// Input families for the two operands of a matrix product, which most ops are built on.
#pragma once

#include <string_view>

#include "harness/ops/op.h"

namespace guardbit::harness {

/// The families that activations() and weights() know. They treat any other as "normal".
Names product_families();

/// Element k of line i.
using Values = std::function<double(int64_t i, int64_t k)>;

/// Bell-shaped values with the given standard deviation.
Values normal(const Recipe& recipe, std::string_view name, double deviation = 1);

/// The left operand, with lines of `width` elements. Its "uneven" lines reach 2^top_exponent.
Values activations(const Recipe& recipe, std::string_view name, int64_t width,
                   int top_exponent = 10);

/// The right operand, with lines of `width` elements, scaled so that results fit float16.
Values weights(const Recipe& recipe, std::string_view name, int64_t width);

/// A counter for reference::Random that is different for every element.
constexpr uint64_t position(int64_t i, int64_t k) { return (static_cast<uint64_t>(i) << 32) + k; }

}  // namespace guardbit::harness
