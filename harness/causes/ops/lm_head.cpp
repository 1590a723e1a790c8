// Known mistakes in lm_head and its backward.

#include "harness/causes/exponentials.h"
#include "harness/causes/families.h"
#include "reference/elementwise.h"
#include "reference/sums.h"

namespace guardbit::harness::causes {
namespace {

Explanation forward_signs(Analysis& analysis) {
  const HostTensor& labels = analysis.inputs.tensors.at("labels");
  const Output& logprobs = analysis.outputs[0];
  const auto is_skipped = [&](const Output& output, int64_t i) {
    return &output == &logprobs && labels.at(i) == 0 && output.got[i] == 0;
  };
  if (logprobs.wrong.size() > 1 && logprobs.size() > 2 * std::ssize(logprobs.wrong) &&
      analysis.all_wrong(is_skipped))
    return Cause{"argument misread", "the label 0 is ignored, as only -100 should be"};
  const Formula logits = [](const Operands& in) {
    const Array temperature = in["temperature"];
    return Arrays{linear(in["hidden"], in["weight"]) /
                  reshape(temperature, {temperature.size(), 1})};
  };
  return test_exponentials(analysis, 0, logits, "hidden");
}

Hypotheses backward_mistakes(const Analysis&) {
  const auto undivided = [](Inputs& inputs) {
    const HostTensor grad = inputs.tensors.at("grad");
    inputs.tensors["grad"] = HostTensor::generate(grad.dtype, grad.shape, [&](int64_t, int64_t t) {
      return grad.at(t) * inputs.tensors.at("temperature").at(t);
    });
  };
  return {{{"formula", "the logits' gradient is not divided by the temperature"}, {undivided}}};
}

const bool kForward = register_mistakes({"lm_head"}, {.test = forward_signs});
const bool kBackward = register_mistakes({"lm_head_backward"}, {backward_mistakes});

}  // namespace
}  // namespace guardbit::harness::causes
