#include "harness/causes/explain.h"

#include <algorithm>
#include <array>

#include "harness/causes/families.h"
#include "reference/execution/stop.h"

namespace guardbit::harness {
namespace {

using namespace causes;

// Suspects that carry out roundings are judged apart: their errors are small, and they are many.
Verdict test_suspects(Inquiry& inquiry, bool of_roundings) {
  Suspects all;
  const auto add = [&](const Suspects& more) {
    std::ranges::copy_if(more, std::back_inserter(all), [&](const Suspect& suspect) {
      return suspect.variant.witness.has_value() == of_roundings;
    });
  };
  if (const Slips slips = slips_of(inquiry.op); slips.suspects) add(slips.suspects(inquiry));
  if (of_roundings) {
    add(narrow_suspects(inquiry));
  } else {
    for (const auto family : {scale_suspects, tail_suspects, argument_suspects})
      add(family(inquiry));
  }
  return identify(inquiry, all);
}

Verdict test_slips(Inquiry& inquiry) {
  const Slips slips = slips_of(inquiry.op);
  return slips.test ? slips.test(inquiry) : std::nullopt;
}

// The most direct evidence comes first: what the probes saw, then values that were predicted, and
// last the signs that more than one fault can leave.
constexpr std::array<Verdict (*)(Inquiry&), 17> kTests{
    test_autocast,
    test_layout,
    test_unwritten,
    test_stale,
    test_masked_rows,
    test_last_rounding,
    [](Inquiry& inquiry) { return test_suspects(inquiry, /*of_roundings=*/false); },
    test_misplaced,
    test_slips,
    test_overflow,
    test_special_values,
    [](Inquiry& inquiry) { return test_suspects(inquiry, /*of_roundings=*/true); },
    test_underflow,
    test_scalar_zero,
    test_zeros,
    test_accumulator,
    test_inner_truncation};

Cause find_cause(Inquiry& inquiry) {
  for (const auto test : kTests) {
    reference::stop_if_due();
    if (const Verdict cause = test(inquiry)) return *cause;
  }
  if (inquiry.is_out_of_budget())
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
    Inquiry inquiry(evidence);
    result.where = locate(inquiry);
    result.cause = find_cause(inquiry);
  } catch (const reference::OutOfTime&) {
    result.cause = {"unknown",
                    "none was found in the time allowed; more shrink seconds allow more"};
  } catch (const std::exception& error) {
    result.cause = {"unknown", std::string("the search for one stopped: ") + error.what()};
  }
}

}  // namespace guardbit::harness
