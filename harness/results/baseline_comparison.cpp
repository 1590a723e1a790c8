// The rules by which a result is held against its baseline.
#include <fmt/format.h>
#include <algorithm>
#include <cmath>

#include "harness/results/baseline.h"
#include "harness/results/margins.h"

namespace guardbit::harness {
namespace {

std::string arrow(std::string_view name, const Json& before, const Json& after) {
  const auto text = [](const Json& value) {
    if (value.is_null() || (value.is_array() && value.empty())) return std::string("none");
    return value.is_array() ? join(value.get<Names>()) : plain(value);
  };
  return fmt::format("{}: {} → {}", name, text(before), text(after));
}

std::string peak_change(int64_t before, int64_t after) {
  const std::string share =
      before == 0 ? "" : fmt::format(" ({:+.1f}%)", 100.0 * (after - before) / before);
  return fmt::format("peak memory: {} → {} bytes{}", before, after, share);
}

class Comparison {
 public:
  Comparison(Result& result, const Baseline& baseline, const std::string& machine)
      : result_(result), baseline_(baseline), same_kernel_(baseline.kernel == result.kernel) {
    if (baseline.machines.contains(machine)) here_ = &baseline.machines.at(machine);
  }

  // Returns whether any changed. Another kernel need not have the same options.
  bool compare_options() {
    const Json& before = baseline_.behaviour.options;
    const Json& after = result_.behaviour.options;
    Json all = before;
    all.update(after);
    bool changed = false;
    for (const auto& [name, ignored] : all.items()) {
      if (!same_kernel_ && !(before.contains(name) && after.contains(name))) {
        skip("options");
      } else if (before.value(name, Json()) != after.value(name, Json())) {
        report(Status::kBehaviourChanged,
               arrow(name, before.value(name, Json()), after.value(name, Json())) + peak_remark());
        changed = true;
      }
    }
    return changed;
  }

  // Returns whether it changed. The order of the rounding points means nothing.
  bool compare_contract() {
    const auto text = [](Json contract) {
      if (contract.contains("may_round"))
        std::sort(contract["may_round"].begin(), contract["may_round"].end());
      return contract.empty() ? "the default" : to_text(contract);
    };
    if (result_.contract.is_null()) return false;
    const bool is_recorded = !baseline_.contract.is_null();
    if (is_recorded ? text(baseline_.contract) == text(result_.contract) : !looks_loosened())
      return false;
    report(Status::kBehaviourChanged,
           arrow("contract", is_recorded ? text(baseline_.contract) : "a tighter one",
                 text(result_.contract)));
    return true;
  }

  void compare_failure() {
    const Measurement before = yardstick();
    const Measurement& now = result_.measured;
    if (!before.score || !now.score) return skip("score");
    const double score_limit =
        (is_steady() ? kSameMachine : kKnownFailureScore).limit(*before.score);
    const int64_t wrong = before.wrong_elements.value_or(0);
    if (*now.score <= score_limit && now.wrong_elements <= kKnownFailureCount.limit(wrong)) return;
    report(
        Status::kLessAccurate,
        fmt::format("the known failure is worse than its baseline; error score: {:.3g} → {:.3g}, "
                    "elements outside their bounds: {} → {}",
                    *before.score, *now.score, wrong, now.wrong_elements.value_or(0)));
  }

  void compare_behaviour() {
    const Json before = baseline_.behaviour;
    const Json after = result_.behaviour;
    const Names unseen = not_observed_in(result_);
    for (const auto& [name, value] : after.items()) {
      if (std::ranges::count(unseen, name) + std::ranges::count(baseline_.not_observed, name) > 0) {
        skip(name);
        continue;
      }
      if (name == "options" || value == before[name]) continue;
      if (result_.shared_process && (name == "warnings" || name == "notices")) {
        skip(name);
      } else if (name == "paths" && !same_kernel_ && (value.empty() || before[name].empty())) {
        skip("paths");
      } else {
        report(Status::kBehaviourChanged, arrow(name, before[name], value));
      }
    }
  }

  void compare_peak() {
    const std::optional<int64_t> now = result_.measured.peak_bytes;
    if (here_ == nullptr || !here_->peak_bytes || !now) return skip("peak_bytes");
    if (std::abs(*now - *here_->peak_bytes) > kPeakMargin * *here_->peak_bytes) {
      report(Status::kBehaviourChanged, peak_change(*here_->peak_bytes, *now));
    }
  }

  // This machine's record, but with the worst machine's score unless the bits are steady here.
  Measurement yardstick() const {
    Measurement stored = here_ != nullptr ? *here_ : Measurement{};
    for (const auto& [machine, measurement] : baseline_.machines) {
      if (is_steady()) continue;
      stored.score = std::max(stored.score, measurement.score);
      stored.wrong_elements = std::max(stored.wrong_elements, measurement.wrong_elements);
    }
    return stored;
  }

  void compare_score() {
    const bool steady = is_steady();
    const std::optional<double> before = yardstick().score;
    const std::optional<double> now = result_.measured.score;
    if (!before || !now || (!steady && !result_.score_is_portable)) return skip("score");
    if (const double limit = (steady ? kSameMachine : kOtherMachine).limit(*before); *now > limit) {
      report(Status::kLessAccurate,
             fmt::format("error score: {:.3g} → {:.3g} (limit {:.3g})", *before, *now, limit));
    }
  }

  void compare_bits() {
    const bool exact = baseline_.exact_hash && result_.exact_hash;
    const bool same_machine = is_steady();
    if (!exact && !same_machine) return skip("bits");
    if ((exact && baseline_.exact_hash != result_.exact_hash) ||
        (same_machine && here_->bits != result_.measured.bits)) {
      report(Status::kBitsChanged,
             "the outputs' bits differ from the baseline's, on the same inputs");
    }
  }

  void skip(const std::string& what) {
    if (std::ranges::count(result_.not_compared, what) == 0) result_.not_compared.push_back(what);
  }

 private:
  bool is_steady() const { return here_ != nullptr && here_->bits && result_.measured.bits; }

  // A baseline that does not record its contract still shows it: only a deterministic one has bits,
  // and a looser one gives the same bits a lower score.
  bool looks_loosened() const {
    const Measurement& now = result_.measured;
    if (result_.contract.empty() || result_.input_hash != baseline_.input_hash) return false;
    return std::ranges::any_of(baseline_.machines, [&](const auto& entry) {
      const Measurement& before = entry.second;
      if (!before.bits || !before.score || !now.score) return false;
      return !result_.contract.value("deterministic", true) ||
             (before.bits == now.bits && *before.score > kSameMachine.limit(*now.score));
    });
  }

  void report(Status status, std::string message) {
    result_.status = std::min(result_.status, status);
    result_.findings.push_back({"baseline", std::move(message)});
  }

  // A changed option is often chosen for its memory, so that is shown even across machines.
  std::string peak_remark() const {
    if (baseline_.machines.empty() || !result_.measured.peak_bytes) return "";
    const Measurement& before = here_ != nullptr ? *here_ : baseline_.machines.begin()->second;
    if (!before.peak_bytes) return "";
    return "; " + peak_change(*before.peak_bytes, *result_.measured.peak_bytes) +
           (here_ != nullptr ? "" : ", against another machine's baseline");
  }

  Result& result_;
  const Baseline& baseline_;
  bool same_kernel_;
  const Measurement* here_ = nullptr;
};

}  // namespace

Names not_observed_in(const Result& result) {
  const bool was_called = !result.behaviour.outputs.empty();
  if (!was_called || std::ranges::count(result.probes_not_run, "calls") == 0) return {};
  return {"notices", "paths", "syncs", "transfers"};
}

void compare_with_baseline(Result& result, const BaselineFile& baselines, const DeviceInfo& device,
                           uint64_t seed) {
  const auto found = baselines.cases.find(result.id);
  // Also for a wrong result, which a report shows beside what it used to be.
  if (found != baselines.cases.end() && result.input_hash == found->second.input_hash)
    result.baseline = Comparison(result, found->second, device.machine()).yardstick();
  if (result.status != Status::kPass && result.status != Status::kKnownFailure) return;
  if (found == baselines.cases.end()) {
    result.status = Status::kNew;
    return;
  }
  Comparison comparison(result, found->second, device.machine());
  // Other options are another computation, and another contract another yardstick: whatever else
  // differs follows from them.
  const bool has_other_contract = comparison.compare_contract();
  if (comparison.compare_options() || has_other_contract) {
    for (const char* what : {"score", "bits", "peak_bytes"}) comparison.skip(what);
    return;
  }
  comparison.compare_behaviour();
  if (result.behaviour.fails != found->second.behaviour.fails) return;
  if (result.input_hash == found->second.input_hash) {
    if (result.behaviour.fails) {
      comparison.compare_failure();
    } else {
      comparison.compare_peak();
      comparison.compare_score();
    }
    comparison.compare_bits();
    return;
  }
  for (const char* what : {"score", "bits", "peak_bytes"}) comparison.skip(what);
  if (seed == kDefaultSeed) {
    result.status = std::min(result.status, Status::kNew);
    result.notes.emplace_back("the case's inputs are not those of its baseline");
  }
}

}  // namespace guardbit::harness
