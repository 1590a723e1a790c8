// What a kernel states about its own precision.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "reference/format.h"
#include "reference/product/accumulator.h"

namespace guardbit::reference {

/// A sum may be cut into up to 32 parts, and each part and each running total rounded.
inline constexpr const char* kPartialSums = "partial sums";
/// Each product of a matrix product may be rounded before it is added.
inline constexpr const char* kProducts = "products";

/// On a tensor core, a float32 product may be three of its factors' high and low tf32 parts.
inline constexpr const char* kSplitTf32 = "three tf32 products";
/// tanh, and the gates that are built from it, may be good to only 11 bits, as `tanh.approx` is.
inline constexpr const char* kApproximateTanh = "approximate tanh";
/// These are for any op.
inline const std::vector<std::string> kGpuPoints{kApproximateTanh, kSplitTf32};

/// Arithmetic is in float32, sums are in any order, and outputs are rounded once to nearest even.
/// Each op's reference marks the further places where a kernel may round to the working format.
struct Contract {
  Format working = kFloat32;
  /// The unit that matrix products may run on, besides float32 arithmetic.
  std::optional<TensorCore> tensor_core = std::nullopt;
  /// Whether float32 operands of matrix products may be cut to tf32.
  bool tf32 = false;
  /// A 16-bit format in which running sums may be kept.
  std::optional<Format> narrow_accumulator = std::nullopt;
  /// Further places where the kernel may round to the working format: those that a reference
  /// marks with could_round, kPartialSums and kProducts.
  std::vector<std::string> rounding_points = {};
  /// After so many terms a tensor core's sum moves to a float32 total. 0 is never.
  int64_t promote_every = 0;
  /// Whether products of integers are summed exactly.
  bool integer_sums = false;
  /// Where `tensor_core` takes only fp8: the one for a formula's other products.
  std::optional<TensorCore> wide_core = std::nullopt;
  /// In place of `tensor_core`, for products whose factors are both fp8.
  std::optional<TensorCore> fp8_core = std::nullopt;
  int64_t fp8_promote_every = 0;

  bool allows(std::string_view point) const {
    return std::ranges::find(rounding_points, point) != rounding_points.end();
  }
};

}  // namespace guardbit::reference
