// The state of one run of a reference, and the primitives that round.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "reference/array.h"
#include "reference/contract.h"
#include "reference/witness.h"

namespace guardbit::reference {

/// A named intermediate's size, to explain an overflow.
struct Intermediate {
  std::string name;
  std::vector<double> largest;  ///< The largest finite magnitude in each row (first axis).
  double smallest = kInfinity;  ///< The smallest magnitude of all, zeros aside.
};

/// Without a witness, primitives track radius and variance beside the float64 value. With one,
/// they compute what that kernel would, and leave radius and variance at 0.
class Evaluator {
 public:
  /// With `sample`, rows() keeps only those rows.
  explicit Evaluator(Contract contract, std::optional<Witness> witness = std::nullopt,
                     std::optional<Indices> sample = std::nullopt);
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;

  const Contract& contract() const { return contract_; }
  const std::optional<Witness>& witness() const { return witness_; }
  const std::optional<Indices>& sample() const { return sample_; }
  const std::vector<Intermediate>& intermediates() const { return intermediates_; }

  /// An argument of the kernel: exact, except that a subnormal may be read as zero.
  Array input(Shape shape, std::span<const double> values);

  /// Marks an input each of whose rows affects only the same row of every output.
  Array rows(Array x) const;

  /// The result of one float32 operation, given its value and the error that its operands bring.
  Tracked arithmetic(Tracked x) const;

  /// Records an intermediate under a name.
  void record(std::string_view name, const Array& x);

  /// A rough count of the scalar operations so far, to budget witnesses without a clock.
  int64_t work = 0;
  /// Whether a step was undefined in float32. An element that may be anything may then be NaN too.
  bool met_undefined = false;
  /// Set for a formula that is one product. A large one may then give lower bounds of its errors,
  /// as product/bracket.h says,
  bool may_understate = false;
  /// and sets this if it has.
  std::atomic<bool> has_understated = false;

 private:
  Contract contract_;
  std::optional<Witness> witness_;
  std::optional<Indices> sample_;
  std::vector<Intermediate> intermediates_;
};

/// Adds the cost of an optional rounding to `format`, whose ulp is taken at `floor` or above.
Tracked with_rounding(Tracked x, const Format& format, double floor = 0);

/// Infinities and NaNs carry no error, and an error that cannot be computed is unbounded.
Tracked settle(Tracked x);

/// The kernel may round x to the working format. That costs precision, never range.
Array may_round(std::string_view name, Array x);

/// As may_round, to any format.
Array may_round_to(const Format& format, std::string_view name, Array x);

/// As may_round if the contract lists `name` among its rounding points; by default x stays as it
/// is.
Array could_round(std::string_view name, Array x);

/// As may_round, for a kernel that may hold each line (last axis) times any factor of 1 or more, as
/// one that normalises afterwards does.
Array may_round_unnormalised(std::string_view name, Array x);
Array may_round_unnormalised(const Format& format, std::string_view name, Array x);

/// As may_round, for a kernel that first scales each line (last axis) by a power of two: the ulp
/// is taken at no less than 2^-10 of the line's maximum. With `subnormals`, a kernel that rounds
/// without scaling is allowed too.
Array may_round_scaled(std::string_view name, Array x, bool subnormals);

/// The kernel must round the exact values of x to `format`, overflow included.
Array round_to(const Format& format, Array x);

}  // namespace guardbit::reference
