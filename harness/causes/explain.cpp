#include "harness/causes/explain.h"

#include <algorithm>
#include <array>

#include "harness/causes/families.h"
#include "reference/execution/stop.h"

namespace guardbit::harness {
namespace {

using namespace causes;

// Hypotheses that carry out roundings are judged apart: their errors are small, and they are many.
Explanation test_hypotheses(Analysis& analysis, bool of_roundings) {
  Hypotheses all;
  const auto add = [&](const Hypotheses& more) {
    std::ranges::copy_if(more, std::back_inserter(all), [&](const Hypothesis& hypothesis) {
      return hypothesis.variant.witness.has_value() == of_roundings;
    });
  };
  if (const KnownMistakes mistakes = mistakes_of(analysis.op); mistakes.hypotheses)
    add(mistakes.hypotheses(analysis));
  if (of_roundings) {
    add(narrow_hypotheses(analysis));
  } else {
    for (const auto family : {scale_hypotheses, tail_hypotheses, argument_hypotheses})
      add(family(analysis));
  }
  return identify(analysis, all);
}

Explanation test_mistakes(Analysis& analysis) {
  const KnownMistakes mistakes = mistakes_of(analysis.op);
  return mistakes.test ? mistakes.test(analysis) : std::nullopt;
}

Explanation test_edits(Analysis& analysis) {
  Hypotheses all;
  for (EditedFormula& edit : analysis.op.definition->edits(analysis.inputs))
    all.push_back({{"formula", edit.description}, {.formula = std::move(edit.formula)}});
  return identify(analysis, all);
}

// The most direct evidence comes first: what the probes saw, then values that were predicted, and
// last the signs that more than one fault can leave.
constexpr std::array<Explanation (*)(Analysis&), 18> kTests{
    test_autocast,
    test_layout,
    test_unwritten,
    test_stale,
    test_masked_rows,
    test_last_rounding,
    [](Analysis& analysis) { return test_hypotheses(analysis, /*of_roundings=*/false); },
    test_misplaced,
    test_mistakes,
    test_overflow,
    test_special_values,
    [](Analysis& analysis) { return test_hypotheses(analysis, /*of_roundings=*/true); },
    test_underflow,
    test_scalar_zero,
    test_zeros,
    test_accumulator,
    test_inner_truncation,
    test_edits};

Cause find_cause(Analysis& analysis) {
  for (const auto test : kTests) {
    reference::stop_if_due();
    if (const Explanation cause = test(analysis)) return *cause;
  }
  if (analysis.is_out_of_budget())
    return {"unknown", "none was found; the inputs are too large for all to be tried"};
  return {"unknown",
          "none was found; tried overflow, rounding rules, narrow operands and sums, dropped "
          "tails, padding, misread arguments, a constant factor and misplaced values"};
}

}  // namespace

void explain(const Evidence& evidence, Result& result) {
  const auto of_values = [](const Finding& finding) {
    return finding.check != "vacuous" && related_checks(finding.check, "bound");
  };
  if (std::ranges::none_of(evidence.findings, of_values)) return;
  try {
    const reference::TimeLimit limit(evidence.c.extras.cause_seconds);
    reference::stop_if_due();
    Analysis analysis(evidence);
    result.where = locate(analysis);
    result.cause = find_cause(analysis);
  } catch (const reference::OutOfTime&) {
    result.cause = {"unknown",
                    "none was found in the time allowed; more shrink seconds allow more"};
  } catch (const std::exception& error) {
    result.cause = {"unknown", std::string("the search for one stopped: ") + error.what()};
  }
}

}  // namespace guardbit::harness
