// The reference's view of one call: the tracked result, and witnesses on demand.
#pragma once

#include <optional>
#include <vector>

#include "harness/ops/op.h"

namespace guardbit::harness {

class Oracle {
 public:
  /// Lower bounds make the limits stricter, and can halve the time. They can only pass a kernel.
  enum class Errors { kExact, kLowerBounds };

  /// Runs the tracked reference. `op` and `inputs` must outlive the oracle.
  Oracle(const Op& op, const Inputs& inputs, Json options, const reference::Contract& contract,
         Errors errors = Errors::kExact);

  const Op& op() const { return op_; }
  const Inputs& inputs() const { return inputs_; }
  const reference::Contract& contract() const { return evaluator_.contract(); }
  /// The results before their last rounding.
  const std::vector<reference::Array>& outputs() const { return outputs_; }
  const std::vector<reference::Intermediate>& intermediates() const {
    return evaluator_.intermediates();
  }
  DType dtype(size_t output) const;
  /// Integer outputs are judged as float32, which holds every id and byte exactly.
  const reference::Format& format(size_t output) const {
    return is_floating(dtype(output)) ? format_of(dtype(output)) : reference::kFloat32;
  }
  /// About how many nanoseconds it takes to make, call and judge a case like this.
  int64_t work() const;
  /// Whether it has lower bounds for any errors.
  bool understates() const { return evaluator_.has_understated; }
  bool met_undefined() const { return evaluator_.met_undefined; }
  /// Whether the contract leaves a single right answer for every element.
  bool is_exact() const;

  const std::vector<reference::Indices>& required_nans() const;

  /// How many witnesses are affordable: many for a small call, where chance plays a large part.
  int witness_count() const;
  /// The rows for witnesses to compute, `wanted` among them; nothing if they can afford all.
  std::optional<reference::Indices> sample_rows(const reference::Indices& wanted) const;
  /// A witness's results on those rows, before their last rounding.
  std::vector<reference::Array> witness(int number,
                                        const std::optional<reference::Indices>& rows) const;

 private:
  std::vector<reference::Array> run(reference::Evaluator& evaluator) const;

  const Op& op_;
  const Inputs& inputs_;
  Json options_;
  reference::Evaluator evaluator_;
  std::vector<reference::Array> outputs_;
  mutable std::vector<reference::Indices> required_nans_;
};

}  // namespace guardbit::harness
