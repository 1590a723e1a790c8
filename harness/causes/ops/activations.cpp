// Known mistakes in activations.

#include "harness/causes/families.h"
#include "harness/checks/scores.h"

namespace guardbit::harness::causes {
namespace {

Explanation lowered_unasked(Analysis& analysis) {
  if (analysis.contract.working != reference::kFloat32) return std::nullopt;
  const Output& output = analysis.sample.outputs[0];
  const Variant lowered{.contract = reference::Contract{.working = reference::kBFloat16}};
  const std::optional<Arrays> allowed = analysis.predict(analysis.sample.inputs, lowered);
  if (!allowed || analysis.failed("range")) return std::nullopt;
  const double rms = score(output.got, (*allowed)[0].data, output.format).rms;
  if (rms < 0.5 || rms > kRmsLimit) return std::nullopt;
  return Cause{"autocast",
               "autocast is on though it was not asked for: the errors have the size that lowering "
               "to bfloat16 gives"};
}

const bool kActivations = register_mistakes({"activations"}, {.test = lowered_unasked});

}  // namespace
}  // namespace guardbit::harness::causes
