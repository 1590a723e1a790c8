// Faults in how a kernel takes its call: autocast, strides, fresh memory and earlier calls.
#include <fmt/format.h>
#include <algorithm>
#include <cmath>

#include "harness/causes/families.h"

namespace guardbit::harness::causes {
namespace {

constexpr int64_t kFewestDistinct = 8;

int64_t count_wrong(const Outputs& outputs) {
  int64_t count = 0;
  for (const Output& output : outputs) count += std::ssize(output.wrong);
  return count;
}

bool same_bytes(const Tensors& a, const Tensors& b) {
  return std::ranges::equal(a, b, {}, &HostTensor::bytes, &HostTensor::bytes);
}

// The outputs for the decoy inputs, which the kernel is called with first.
const Tensors* first_outputs(const Observation& seen) {
  const bool kept = !seen.reruns.empty() && seen.reruns[0].kind == Rerun::kRepeatOfDecoy;
  const auto shape = &HostTensor::shape;
  return kept && std::ranges::equal(seen.reruns[0].before, seen.outputs, {}, shape, shape)
             ? &seen.reruns[0].before
             : nullptr;
}

}  // namespace

Explanation test_autocast(Analysis& analysis) {
  if (!analysis.failed("engaged") || analysis.contract.working == reference::kFloat32)
    return std::nullopt;
  // The result is too good, so it is either not lowered at all or lowered to something finer.
  const Variant full{.contract = reference::Contract()};
  const std::optional<Arrays> right = analysis.predict(analysis.sample.inputs, full);
  if (!right) return std::nullopt;
  const Output& output = analysis.sample.outputs[0];
  bool as_float32 = true;
  for (int64_t i = 0; i < output.size(); ++i)
    as_float32 &= agrees(output.got[i], (*right)[0].data[i], output.format);
  if (as_float32)
    return Cause{"autocast", "autocast is not engaged: the result is as exact as float32 gives"};
  return Cause{"autocast", fmt::format("autocast does not lower to {}: the result is more exact "
                                       "than that gives, and less than float32 does",
                                       analysis.contract.working.name)};
}

Explanation test_layout(Analysis& analysis) {
  const std::string& layout = analysis.evidence.c.layout;
  if (analysis.is_diffuse() || (layout == "contiguous" && analysis.inputs.strides.empty()))
    return std::nullopt;
  const std::optional<Tensors> dense =
      analysis.call({analysis.inputs.tensors, analysis.inputs.scalars}, "contiguous");
  if (!dense || count_wrong(analysis.compare(*dense, analysis.evidence.oracle.outputs())) > 0)
    return std::nullopt;
  // Another layout may only change the order of a sum, and with it an error that is near its limit.
  const auto is_gross = [](const Output& output) {
    return std::ranges::any_of(output.wrong, [&](int64_t i) {
      const Tracked& x = output.right.data[i];
      return !(std::abs(output.got[i] - x.value) <=
               8 * (allowance(x) + output.format.ulp(x.value)));
    });
  };
  if (std::ranges::none_of(analysis.outputs, is_gross)) return std::nullopt;

  std::string fault = "strides are mishandled";
  if (layout == "offset") fault = "the storage offset is mishandled";
  if (layout == kDistantLayout) fault = "an offset past 2^31 is mishandled, as by a 32-bit index";
  if (layout == "contiguous") {
    Names names;
    for (const auto& [name, strides] : analysis.inputs.strides) names.push_back('"' + name + '"');
    fault = fmt::format("the strides or storage offset of {} are mishandled", join(names));
  }
  return Cause{"layout", fault + ": the same values in contiguous tensors give the right result"};
}

Explanation test_unwritten(Analysis& analysis) {
  const Observation& seen = analysis.evidence.seen;
  const int64_t count = count_wrong(analysis.outputs);
  Names buffers;
  const auto is_as_before = [&](const Output& output, int64_t i) {
    const auto& written = analysis.op.outputs[&output - analysis.outputs.data()].written;
    if (!written) return false;
    if (buffers.empty() || buffers.back() != *written) buffers.push_back(*written);
    const double before = analysis.inputs.tensors.at(*written).at(i);
    return output.got[i] == before || (std::isnan(output.got[i]) && std::isnan(before));
  };
  if (count >= 2 && analysis.all_wrong(is_as_before)) {
    return Cause{"unwritten",
                 fmt::format("{} wrong elements still hold what \"{}\" held before the call", count,
                             join(buffers, "\" and \""))};
  }
  if (analysis.op.outputs[0].written) return std::nullopt;
  const auto shape = &HostTensor::shape;
  if (!std::ranges::equal(seen.outputs, seen.repeat_outputs, {}, shape, shape)) return std::nullopt;
  // The two calls found different poisons in fresh memory, the first of which is a NaN.
  const auto is_poison = [&](const Output& output, int64_t i) {
    const size_t n = &output - analysis.outputs.data();
    const auto holds = [&](const HostTensor& tensor, uint8_t poison) {
      return std::ranges::all_of(tensor.element_bytes(i),
                                 [&](std::byte b) { return b == std::byte{poison}; });
    };
    return holds(seen.outputs[n], kPoison[0]) && holds(seen.repeat_outputs[n], kPoison[1]);
  };
  if (analysis.all_wrong(is_poison)) {
    return Cause{"unwritten",
                 fmt::format("{} never written: each holds what its memory held "
                             "before the call",
                             counted(count, "element") + (count == 1 ? " is" : " are"))};
  }
  const auto follows_poison = [&](const Output& output, int64_t i) {
    const double repeat = seen.repeat_outputs[&output - analysis.outputs.data()].at(i);
    return std::isnan(output.got[i]) && !std::isnan(repeat);
  };
  if (!analysis.all_wrong(follows_poison)) return std::nullopt;
  return Cause{"unwritten",
               "memory is read before it is written: the wrong elements change with what fresh "
               "allocations hold"};
}

Explanation test_stale(Analysis& analysis) {
  const Tensors* const first = first_outputs(analysis.evidence.seen);
  if (first == nullptr || analysis.is_diffuse() ||
      count_distinct(analysis.sample.outputs[0].got) < kFewestDistinct)
    return std::nullopt;
  const Variant decoy{.alter = [&](Inputs& inputs) { roll(analysis.op, inputs); }};
  const std::optional<Arrays> right_before = analysis.predict(analysis.inputs, decoy);
  if (!right_before) return std::nullopt;
  if (same_bytes(*first, analysis.evidence.seen.outputs)) {
    const Outputs mixed = analysis.compare(*first, *right_before);
    const bool either_right = count_wrong(mixed) == 0;
    if (either_right ? !predicts(analysis.outputs, *right_before)
                     : 2 * count_wrong(analysis.outputs) < analysis.outputs[0].size())
      return std::nullopt;
    return Cause{"stale", "the result is an earlier call's: other inputs gave the very same bits"};
  }
  // A kernel that shifts an argument by one element would have been wrong the first time too.
  if (count_wrong(analysis.compare(*first, *right_before)) > 0) return std::nullopt;
  for (const auto& [name, tensor] : analysis.inputs.tensors) {
    const Variant old{.alter = [&](Inputs& inputs) { roll(analysis.op, inputs, name); }};
    const std::optional<Arrays> prediction = analysis.predict(analysis.inputs, old);
    if (prediction && predicts(analysis.outputs, *prediction)) {
      return Cause{"stale", fmt::format("the result is right for what \"{}\" held in an earlier "
                                        "call; is a copy of it cached?",
                                        name)};
    }
  }
  return std::nullopt;
}

}  // namespace guardbit::harness::causes
