#include "harness/verdict/known_failures.h"

#include <algorithm>

#include "harness/checks/elements.h"
#include "harness/tensors/tensor_values.h"

namespace guardbit::harness {
namespace {

// A device's own roundings may take a number over the edge.
constexpr double kNearlyPastFloat16 = 0.99 * reference::kFloat16.max();

bool are_right(const reference::Indices& rows, const Tensors& outputs, const Oracle& whole) {
  if (rows.empty()) return true;
  const Inputs inputs = take_rows(whole.op(), whole.inputs(), rows);
  const Oracle oracle(whole.op(), inputs, Json::object(), whole.contract());
  Observation seen;
  for (const HostTensor& output : outputs) seen.outputs.push_back(take_rows(output, rows));
  return std::ranges::all_of(run_checks(seen, {oracle}),
                             [](const Finding& finding) { return finding.check == "vacuous"; });
}

struct Excuse {
  Cause cause;
  std::string reason;
};

std::optional<Excuse> find_overflow(const std::vector<KnownOverflow>& known, const Tensors& outputs,
                                    const Oracle& oracle) {
  const int64_t count = oracle.op().row_count(oracle.inputs());
  reference::Indices others = rows_between(0, count);
  std::optional<Excuse> first;
  for (const auto& [name, reason] : known) {
    for (const reference::Intermediate& step : oracle.intermediates()) {
      if (step.name != name || std::ssize(step.largest) != count) continue;
      const auto is_past = [&](int64_t row) { return step.largest[row] > kNearlyPastFloat16; };
      if (std::erase_if(others, is_past) == 0 || first) continue;
      const auto top = std::ranges::max_element(step.largest);
      first = {{"overflow", past_float16(name, *top, oracle.op(), top - step.largest.begin())},
               reason};
    }
  }
  return first && are_right(others, outputs, oracle) ? first : std::nullopt;
}

// Puts the reference's values where nothing was written, and returns how many those are.
int64_t fill_in_unwritten(Observation& seen, const Oracle& oracle) {
  HostTensor& first = seen.outputs.at(0);
  HostTensor& repeat = seen.repeat_outputs.at(0);
  const reference::Indices unwritten = unwritten_elements(first, repeat);
  const HostTensor right =
      HostTensor::generate(first.dtype, {first.size()},
                           [&](int64_t, int64_t i) { return oracle.outputs()[0].data[i].value; });
  for (const int64_t i : unwritten) {
    for (HostTensor* output : {&first, &repeat})
      std::ranges::copy(right.element_bytes(i), &output->bytes[i * size_of(first.dtype)]);
  }
  for (Rerun& rerun : seen.reruns) {
    if (rerun.kind == Rerun::kRepeat) rerun = {rerun.change, {first}, {repeat}, rerun.kind};
  }
  return std::ssize(unwritten);
}

}  // namespace

void excuse_known_faults(const DeviceTerms& known, Observation seen, const Oracle& oracle,
                         Result& result) {
  Findings left = result.findings;
  std::optional<Excuse> excuse;
  if (known.known_unwritten && comparable(seen, oracle)) {
    if (const int64_t count = fill_in_unwritten(seen, oracle); count > 0) {
      left = run_checks(seen, {oracle});
      excuse = {{"unwritten", "nothing is written to " + counted(count, "element")},
                *known.known_unwritten};
    }
  }
  const auto is_of_values = [](const Finding& f) { return related_checks(f.check, "bound"); };
  if (!std::ranges::all_of(left, is_of_values)) return;
  if (!left.empty()) excuse = find_overflow(known.known_overflows, seen.outputs, oracle);
  if (!excuse) return;
  result.status = Status::kKnownFailure;
  result.behaviour.fails = result.findings[0].check;
  result.cause = excuse->cause;
  result.notes.push_back(excuse->reason);
}

Result excuse_known_abort(const std::optional<KnownAbort>& known, Result result) {
  if (!known || result.status != Status::kWrong || result.findings[0].kind != Finding::kGeneral ||
      result.findings[0].about.find(known->says) == std::string::npos)
    return result;
  result.status = Status::kKnownFailure;
  result.behaviour.fails = result.findings[0].check;
  result.cause = {"abort", "the device says that it supports this call, and then aborts"};
  result.notes.push_back(known->reason);
  return result;
}

}  // namespace guardbit::harness
