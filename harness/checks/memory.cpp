// A kernel writes all of its outputs and nothing else, and its outputs are its caller's to keep.
#include <algorithm>
#include <format>

#include "harness/checks/check.h"
#include "harness/tensors/tensor_values.h"

namespace guardbit::harness {
namespace {

bool is_filled_with(const HostTensor& tensor, int64_t index, uint8_t byte) {
  return std::ranges::all_of(tensor.element_bytes(index),
                             [&](std::byte b) { return b == std::byte{byte}; });
}

// An element that holds each call's own poison was written by neither.
int64_t count_unwritten(const HostTensor& first, const HostTensor& repeat) {
  if (first.bytes.size() != repeat.bytes.size() || first.dtype != repeat.dtype) return 0;
  if (same_bytes(first, repeat)) return 0;
  int64_t count = 0;
  for (int64_t i = first.size() - 1; i >= 0; --i) {
    if (is_filled_with(first, i, kPoison[0]) && is_filled_with(repeat, i, kPoison[1])) ++count;
  }
  return count;
}

void check_memory(const Observation& seen, const Expectation&, Findings& findings) {
  const auto report = [&](std::string message) {
    findings.push_back({"memory", std::move(message)});
  };
  const MemoryFaults& faults = seen.memory;
  if (!faults.changed_inputs.empty())
    report("the call changed its input " + join(faults.changed_inputs));
  if (!faults.trampled_inputs.empty()) {
    report("the call wrote outside the elements of " + join(faults.trampled_inputs));
  }
  if (!faults.aliased_inputs.empty())
    report("an output shares memory with " + join(faults.aliased_inputs));
  if (faults.overrun_allocations > 0) report("the call wrote outside a tensor that it allocated");
  if (faults.result_changed_later) report("a later call changed an earlier call's result");
  if (faults.result_was_late) {
    report(
        "the result was still being written when the current stream had finished; the kernel "
        "leaves work on another stream");
  }
  for (size_t i = 0; i < std::min(seen.outputs.size(), seen.repeat_outputs.size()); ++i) {
    if (const int64_t count = count_unwritten(seen.outputs[i], seen.repeat_outputs[i]); count > 0) {
      report(std::format("{} of {} output elements were never written", count,
                         seen.outputs[i].size()));
    }
  }
}

const bool kRegistered = register_check({"memory"}, Stage::kEffects, check_memory);

}  // namespace
}  // namespace guardbit::harness
