// Known slips in routing.
#include "harness/causes/families.h"

namespace guardbit::harness::causes {
namespace {

Verdict other_tie_rule(Inquiry& inquiry) {
  const HostTensor& logits = inquiry.inputs.tensors.at("logits");
  const int64_t experts = logits.shape[1];
  const auto is_tied = [&](const Output& output, int64_t i) {
    const auto logit = [&](double id) {
      return logits.at(output.row_of(i) * experts + static_cast<int64_t>(id));
    };
    const double id = output.got[i];
    return &output == inquiry.outputs.data() && id >= 0 && id < experts &&
           logit(id) == logit(output.right.data[i].value);
  };
  if (!inquiry.all_wrong(is_tied)) return std::nullopt;
  return Cause{"tie rule", "among experts with equal logits, the lower id does not come first"};
}

const bool kRegistered = register_slips({"route"}, {.test = other_tie_rule});

}  // namespace
}  // namespace guardbit::harness::causes
