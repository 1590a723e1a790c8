// A failure as every explanation sees it: which elements are wrong, and ways to try things out.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "harness/causes/explain.h"

namespace guardbit::harness::causes {

using reference::Array;
using reference::Format;
using reference::Indices;
using reference::Tracked;
using Arrays = std::vector<Array>;
using Formula = std::function<Arrays(const Operands&)>;
using Explanation = std::optional<Cause>;

/// How far from x a sound kernel's value may plausibly lie, before its last rounding.
double allowance(const Tracked& x);

/// Whether `got` is what a sound kernel could give for x, NaN and infinity included.
bool agrees(double got, const Tracked& x, const Format& format);

/// One output beside its reference.
struct Output {
  const Array& right;
  const Format& format;
  std::vector<double> got;
  /// The elements that are wrong by themselves. None is, if only their statistics are.
  Indices wrong = {};

  int64_t size() const { return right.size(); }
  int64_t row_of(int64_t index) const { return index / (size() / right.dim(0)); }
  /// The line (last axis) of an element. In a vector, each element is a line.
  int64_t line_of(int64_t index) const {
    return right.shape.size() > 1 ? index / right.dim(-1) : index;
  }
};
using Outputs = std::vector<Output>;

/// Some rows of the call, as a call of its own.
struct Sample {
  Inputs inputs;
  Arrays right;
  Outputs outputs;  ///< They refer to `right`.
};

/// A run of the reference, and how it differs from the real one.
struct Variant {
  std::function<void(Inputs&)> alter = nullptr;
  Formula formula = nullptr;
  std::optional<reference::Contract> contract = std::nullopt;
  std::optional<Json> options = std::nullopt;
  /// The witness that carries out the roundings, in place of tracking them.
  std::optional<int> witness = std::nullopt;
};

class Analysis {
 public:
  explicit Analysis(const Evidence& facts);
  Analysis(const Analysis&) = delete;
  Analysis& operator=(const Analysis&) = delete;

  const Evidence& evidence;
  const Op& op;
  const Inputs& inputs;
  const reference::Contract& contract;
  Outputs outputs;
  Sample sample;  ///< A few rows that are wrong, or all if the op's rows are not independent.
  Sample worst;   ///< Only the worst row.

  bool failed(std::string_view check) const;
  bool has_point(std::string_view rounding_point) const;
  /// Whether no element is wrong by itself.
  bool is_diffuse() const;
  /// Whether every wrong element meets the condition, and there is one.
  bool all_wrong(const std::function<bool(const Output&, int64_t index)>& condition) const;
  /// The floating-point tensors among the inputs, in the order of the arguments.
  Names floating_arguments() const;
  /// The contract with no optional rounding, and for an exact op no last rounding either.
  reference::Contract strict_contract() const;

  /// The results of a variant, or nothing if it is not a valid call or the budget is spent.
  std::optional<Arrays> predict(const Inputs& these, const Variant& variant);
  bool is_out_of_budget() const;

  /// What the kernel gives for other values of the same shapes; nothing if there is no kernel to
  /// call, or it throws.
  std::optional<Tensors> call(const Inputs& these, const std::string& layout) const;
  /// Outputs beside a reference, which must outlive them.
  Outputs compare(const Tensors& got, const Arrays& right) const;

 private:
  Sample sample_of(const Indices& rows) const;

  int64_t work_ = 0;
};

/// Replaces each value x of a tensor with change(x), rounded to its dtype.
void change_values(HostTensor& tensor, const std::function<double(double)>& change);

/// How many different values there are.
int64_t count_distinct(std::vector<double> values);

}  // namespace guardbit::harness::causes
