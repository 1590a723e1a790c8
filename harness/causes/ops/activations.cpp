// Known slips in activations.
#include <cmath>

#include "harness/causes/families.h"
#include "harness/checks/scores.h"

namespace guardbit::harness::causes {
namespace {

Verdict lowered_unasked(Inquiry& inquiry) {
  if (inquiry.contract.working != reference::kFloat32) return std::nullopt;
  const Output& output = inquiry.sample.outputs[0];
  const Variant lowered{.contract = reference::Contract{.working = reference::kBFloat16}};
  const std::optional<Arrays> allowed = inquiry.predict(inquiry.sample.inputs, lowered);
  if (!allowed || inquiry.failed("range")) return std::nullopt;
  const double rms = score(output.got, (*allowed)[0].data, output.format).rms;
  if (rms < 0.5 || rms > kRmsLimit) return std::nullopt;
  return Cause{"autocast",
               "autocast is on though it was not asked for: the errors have the size that lowering "
               "to bfloat16 gives"};
}

const bool kRegistered = register_slips({"activations"}, {.test = lowered_unasked});

}  // namespace
}  // namespace guardbit::harness::causes
