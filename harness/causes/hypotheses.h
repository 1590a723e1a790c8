// Explanations that predict the wrong values, and the rule by which one of them is believed.
#pragma once

#include <vector>

#include "harness/causes/analysis.h"

namespace guardbit::harness::causes {

/// A kernel with this cause would compute this variant of the reference.
struct Hypothesis {
  Cause cause;
  Variant variant;
  /// Whether a parameter was fitted to the outputs. It then yields to a rival that has none.
  bool is_fitted = false;
};
using Hypotheses = std::vector<Hypothesis>;

/// The hypothesis that predicts the outputs, if chance cannot account for that. If one of another
/// kind does as well, the cause is "unknown" and names both.
Explanation identify(Analysis& analysis, const Hypotheses& hypotheses);

/// The cause for two explanations that both fit.
Cause undecided(const Cause& one, const Cause& other);

/// Whether all the wrong elements are as predicted, and too many are for chance.
bool predicts(const Outputs& outputs, const Arrays& prediction);

/// What is known of the ways in which kernels for one op go wrong.
struct KnownMistakes {
  Hypotheses (*hypotheses)(const Analysis&) = nullptr;
  /// For a mistake that shows by a sign, and not by values that can be predicted.
  Explanation (*test)(Analysis&) = nullptr;
};

/// Each file of mistakes calls this for its ops, to initialise a constant.
bool register_mistakes(const Names& ops, KnownMistakes mistakes);
KnownMistakes mistakes_of(const Op& op);

/// The usual ways to cut sums into 16-bit chunks in x · wᵀ + bias, where `operands` gives x, w and
/// any bias.
Hypotheses split_sum_hypotheses(const Analysis& analysis, const Formula& operands);

}  // namespace guardbit::harness::causes
