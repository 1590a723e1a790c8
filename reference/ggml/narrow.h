// ggml computes in float32, and each backend narrows some operands and sums to formats of its
// choice. So these rounding points name their format, as in "x to float16".
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "reference/blocks/decode.h"

namespace guardbit::reference::ggml {

/// The running sums of a product, after each term.
inline constexpr const char* kNarrowSums = "sums in float16";
/// An intermediate that no partial sum passes.
inline constexpr const char* kLargestSum = "sum of the terms of one sign";

/// The rounding points of may_narrow, loosest first.
std::vector<std::string> narrowing_points(const std::string& name);

/// x, which a backend may round to 16 bits, or quantise to int8 in blocks along its last axis.
Array may_narrow(const std::string& name, Array x);

/// x, which a backend may round if the contract has the point "NAME to float16".
Array could_round_to_float16(const std::string& name, Array x);

/// A stack of matrices [count, N, K], as numbers or as blocks.
struct Matrices {
  std::variant<Array, BlockTensors> stored;

  Shape shape() const;
  Indices all() const;
  /// Those with these numbers. With the point "NAME to float16", they may be decoded in that.
  Array decode(Evaluator& evaluator, const std::string& name, const Indices& numbers) const;
  Array decode_all(Evaluator& evaluator, const std::string& name) const {
    return decode(evaluator, name, all());
  }
  /// For each element of those, what is taken off its code times its scale.
  Array subtracted(Evaluator& evaluator, const Indices& numbers) const;
};

/// As linear. With the rounding point `narrow_sums`, the sums may be kept in float16.
Array product(const Array& x, const Array& w, const std::string& narrow_sums);

/// A rounding point: what is taken off the weights' codes may be multiplied by the float16 sums of
/// the blocks of x as it was before it was quantised.
inline constexpr const char* kBlockSums = "block sums of x";

/// What that adds to the product of `quantised` with weights from which this was `subtracted`.
Array error_of_block_sums(const Array& x, const Array& quantised, const Array& subtracted);

/// The most that any partial sum of that product can be.
Array largest_sums(const Array& x, const Array& w);

}  // namespace guardbit::reference::ggml
