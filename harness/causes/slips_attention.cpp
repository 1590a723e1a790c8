// Known slips in attention.
#include <cmath>
#include <format>

#include "harness/causes/families.h"
#include "reference/elementwise.h"
#include "reference/ops/attention.h"

namespace guardbit::harness::causes {
namespace {

Variant with_scale(double factor) {
  return {.formula = [factor](const Operands& in) {
    const Array q = in["q"];
    return Arrays{attention(q * constant(q, factor), in["k"], in["v"], in.optional("mask"))};
  }};
}

Variant with_mask(const std::function<double(const HostTensor&, int64_t i, int64_t k)>& value) {
  return {[value](Inputs& inputs) {
    const HostTensor mask = inputs.tensors.at("mask");
    inputs.tensors["mask"] = HostTensor::generate(
        mask.dtype, mask.shape, [&](int64_t i, int64_t k) { return value(mask, i, k); });
  }};
}

Suspects attention_slips(const Inquiry& inquiry) {
  const double root = std::sqrt(inquiry.inputs.tensors.at("q").shape.back());
  Suspects suspects{
      {{"formula", "the scores are not scaled by 1/√D"}, with_scale(root)},
      {{"formula", "the scores are scaled by 1/D, not 1/√D"}, with_scale(1 / root)},
      {{"formula", "the exponential has base 2, and the scores are not scaled to suit"},
       with_scale(std::numbers::ln2)}};
  if (!inquiry.inputs.tensors.contains("mask")) return suspects;
  suspects.push_back({{"argument misread", "\"mask\" is taken to be causal, from the top left"},
                      with_mask([](const HostTensor&, int64_t i, int64_t k) { return k <= i; })});
  suspects.push_back(
      {{"argument misread", "the first row of \"mask\" is used for every query"},
       with_mask([](const HostTensor& mask, int64_t, int64_t k) { return mask.at(k); })});
  return suspects;
}

const bool kRegistered = register_slips({"attention"}, {attention_slips});

}  // namespace
}  // namespace guardbit::harness::causes
