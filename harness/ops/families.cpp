#include "harness/ops/families.h"

#include <algorithm>
#include <cmath>

namespace guardbit::harness {
namespace {

using reference::pow2;
using reference::Random;

double sign(const Random& random, uint64_t counter) { return random.bits(counter) % 2 ? 1 : -1; }

// Whether element k is one of a line's two outliers, whose products of 81920 cancel.
bool is_outlier(int64_t k, int64_t width) { return width > 1 && (k == 0 || k == width - 1); }

// Integers that use as many of the working dtype's bits as an exact float32 sum leaves room for.
int64_t largest_integer(const Recipe& recipe, int64_t width) {
  const reference::Format& format = format_of(recipe.dtype);
  const double limit = std::min(
      {pow2(std::min(format.precision, 12)), 0x1p22 / width, format.max() / 8 / std::sqrt(width)});
  return std::max<int64_t>(1, static_cast<int64_t>(limit));
}

}  // namespace

Names product_families() {
  return {"normal",   "integers", "ties",   "positive", "constant", "offset",
          "outliers", "tiny",     "uneven", "zeros",    "nonfinite"};
}

Values normal(const Recipe& recipe, std::string_view name, double deviation) {
  return [random = recipe.random.fork(name), deviation](int64_t i, int64_t k) {
    return deviation * random.normal(position(i, k));
  };
}

Values activations(const Recipe& recipe, std::string_view name, int64_t width, int top_exponent) {
  const Random random = recipe.random.fork(name);
  Values bell = normal(recipe, name);
  const std::string& family = recipe.family;
  if (family == "integers") {
    return [=, limit = largest_integer(recipe, width)](int64_t i, int64_t k) {
      return random.integer(position(i, k), -limit, limit);
    };
  }
  if (family == "ties") {
    // One term puts the sum where the dtype holds only even numbers, and a few small ones follow.
    const double lead = 1.5 * pow2(std::min(format_of(recipe.dtype).precision, 12));
    return [=](int64_t i, int64_t k) {
      if (k == 0) return lead * sign(random, position(i, k));
      const bool chosen = k == width - 1 || random.integer(position(i, k), 0, width) < 32;
      return chosen ? std::copysign(1.0, bell(i, k)) : 0;
    };
  }
  if (family == "positive") return [=](int64_t i, int64_t k) { return std::abs(bell(i, k)); };
  if (family == "constant") return [=](int64_t i, int64_t) { return 1 + random.uniform(i); };
  if (family == "offset") return [=](int64_t i, int64_t k) { return 64 + bell(i, k); };
  if (family == "outliers") {
    return [=](int64_t i, int64_t k) { return is_outlier(k, width) ? 320 : 16 * bell(i, k); };
  }
  if (family == "tiny") {
    return [=](int64_t i, int64_t k) { return pow2(-23 + 3 * (i % 4)) * bell(i, k); };
  }
  if (family == "uneven") {
    return [=](int64_t i, int64_t k) {
      const int64_t exponent = i == 0 ? top_exponent : random.integer(i, -20, top_exponent);
      return pow2(i == 1 ? -20 : exponent) * bell(i, k);
    };
  }
  if (family == "nonfinite") {
    return [=](int64_t i, int64_t k) { return i % 7 == 1 && k == i % width ? NAN : bell(i, k); };
  }
  if (family == "zeros") {
    return
        [=](int64_t i, int64_t k) { return i % 4 == 1 || (i + k / 32) % 3 == 2 ? 0 : bell(i, k); };
  }
  return bell;
}

Values weights(const Recipe& recipe, std::string_view name, int64_t width) {
  const Random random = recipe.random.fork(name);
  Values bell = normal(recipe, name, 1 / std::sqrt(width));
  const std::string& family = recipe.family;
  if (family == "integers") {
    return [=](int64_t i, int64_t k) { return random.integer(position(i, k), -1, 1); };
  }
  if (family == "ties") return [=](int64_t i, int64_t k) { return sign(random, position(i, k)); };
  if (family == "positive") return [=](int64_t i, int64_t k) { return std::abs(bell(i, k)); };
  if (family == "constant") return [=](int64_t i, int64_t) { return (1 + random.uniform(i)) / 64; };
  if (family == "outliers") {
    return [=](int64_t i, int64_t k) {
      return is_outlier(k, width) ? (k == 0 ? 256 : -256) * sign(random, i) : 16 * bell(i, k);
    };
  }
  if (family == "tiny") return [=](int64_t i, int64_t k) { return 64 * bell(i, k); };
  if (family == "zeros") {
    return
        [=](int64_t i, int64_t k) { return i % 5 == 2 || (i + k / 64) % 4 == 3 ? 0 : bell(i, k); };
  }
  return bell;
}

}  // namespace guardbit::harness
