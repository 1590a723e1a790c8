#include "harness/verdict/known_failures.h"

#include <algorithm>

#include <cmath>
#include "harness/checks/elements.h"
#include "harness/tensors/tensor_values.h"

namespace guardbit::harness {
namespace {

// A device's own roundings may take a number over the edge.
constexpr double kNearlyPastFloat16 = 0.99 * reference::kFloat16.max();

struct Excuse {
  Cause cause;
  std::string reason;
};

void put_reference_values(const reference::Indices& elements, const Oracle& oracle,
                          HostTensor& output) {
  const HostTensor right =
      HostTensor::generate(output.dtype, {output.size()},
                           [&](int64_t, int64_t i) { return oracle.outputs()[0].data[i].value; });
  for (const int64_t i : elements)
    std::ranges::copy(right.element_bytes(i), &output.bytes[i * size_of(output.dtype)]);
}

// An overflow shows as a NaN, an infinity or a value that was clamped. All others must be right.
std::optional<Excuse> find_overflow(const std::vector<KnownOverflow>& known, HostTensor output,
                                    const Oracle& oracle) {
  const int64_t count = oracle.op().row_count(oracle.inputs());
  std::optional<Excuse> first;
  reference::Indices lost;
  for (const auto& [name, reason] : known) {
    for (const reference::Intermediate& step : oracle.intermediates()) {
      if (step.name != name || std::ssize(step.largest) != count) continue;
      for (int64_t i = 0; i < output.size(); ++i) {
        if (step.largest[i / (output.size() / count)] > kNearlyPastFloat16 &&
            !(std::abs(output.at(i)) < kNearlyPastFloat16))
          lost.push_back(i);
      }
      if (lost.empty() || first) continue;
      const auto top = std::ranges::max_element(step.largest);
      first = {{"overflow", past_float16(name, *top, oracle.op(), top - step.largest.begin())},
               reason};
    }
  }
  if (!first) return std::nullopt;
  put_reference_values(lost, oracle, output);
  Observation mended;
  mended.outputs = {std::move(output)};
  const auto is_vacuous = [](const Finding& finding) { return finding.check == "vacuous"; };
  return std::ranges::all_of(run_checks(mended, {oracle}), is_vacuous) ? first : std::nullopt;
}

// Puts the reference's values where nothing was written, and returns how many those are. A kernel
// that wrote nothing at all has no excuse.
int64_t fill_in_unwritten(Observation& seen, const Oracle& oracle) {
  HostTensor& first = seen.outputs.at(0);
  HostTensor& repeat = seen.repeat_outputs.at(0);
  const reference::Indices unwritten = unwritten_elements(first, repeat);
  if (std::ssize(unwritten) == first.size()) return 0;
  for (HostTensor* output : {&first, &repeat}) put_reference_values(unwritten, oracle, *output);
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
  if (!left.empty()) excuse = find_overflow(known.known_overflows, seen.outputs.at(0), oracle);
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
