#include "benchmarks/gate.h"

#include <fmt/format.h>
#include <algorithm>
#include <array>
#include <cmath>

#include "harness/results/baseline.h"

namespace guardbit::bench {
namespace {

using harness::UsageError;

// Adding a key keeps the version. Any other change raises it, and reading converts older files.
constexpr int kBaselineVersion = 1;
constexpr double kMemoryLimit = 1.01;

std::string as_change(double factor) { return fmt::format("{:+.1f}%", 100 * (factor - 1)); }

// An option that only one of the two has is no reason to leave their speeds uncompared.
Names changed_options(const Json& before, const Json& now) {
  Names changes;
  for (const auto& [name, value] : now.items()) {
    if (before.contains(name) && before[name] != value) {
      changes.push_back(
          fmt::format("{}: {} → {}", name, harness::plain(before[name]), harness::plain(value)));
    }
  }
  return changes;
}

std::string memory_change(int64_t before, int64_t now) {
  const std::string change = before > 0 ? " (" + as_change(1.0 * now / before) + ")" : "";
  return fmt::format("peak memory: {} → {} bytes{}", before, now, change);
}

std::string ratio_change(const Ratio& before, const PeerTiming& peer) {
  const Slowdown change = slowdown(before, peer.ratio);
  const std::string doubt =
      std::isfinite(change.most)
          ? fmt::format(
                "from {} to {}; the peer's own time {}{}", as_change(change.least),
                as_change(change.most), as_change(change.peer_factor),
                change.cores_moved ? "; the cores shared a cache in only one of the runs" : "")
          : fmt::format("but {} was timed on a machine too busy to trust that",
                        before.spread ? "this run" : "the baseline");
  return fmt::format("{:.3f}× → {:.3f}× the speed of {}: time {}, {}", before.value,
                     peer.ratio.value, peer.name, as_change(change.factor), doubt);
}

Status judge_speed(const Record& stored, Outcome& outcome) {
  const PeerTiming& peer = outcome.timing->peers.front();
  if (peer.name != stored.peer) {
    outcome.notes.push_back("the baseline's peer is another: " + stored.peer);
    return Status::kNotCompared;
  }
  const auto say = [&](Verdict verdict, const std::string& message) {
    if (verdict == Verdict::kSlower) {
      outcome.findings.push_back({"speed", message});
    } else if (verdict != Verdict::kSame) {
      outcome.notes.push_back(message);
    }
  };
  say(verdict_on(slowdown(stored.ratio, peer.ratio)), ratio_change(stored.ratio, peer));
  if (const auto &before = stored.ratio.steady, &now = peer.ratio.steady; before && now) {
    say(verdict_on(*before, *now),
        fmt::format("on one thread, from the cache: best time {}, and the peer's {}",
                    as_change(now->seconds / before->seconds),
                    as_change(now->peer_seconds / before->peer_seconds)));
  }
  // In the order of Verdict.
  constexpr std::array kStatuses{Status::kSlower, Status::kTooNoisy, Status::kFaster,
                                 Status::kSame};
  return kStatuses[static_cast<size_t>(verdict_on(stored.ratio, peer.ratio))];
}

bool is_sensible(const Record& record) {
  const SteadyTimes steady = record.ratio.steady.value_or(SteadyTimes{1, 1});
  return steady.seconds > 0 && steady.peer_seconds > 0 && record.options.is_object() &&
         record.ratio.value > 0 && record.ratio.spread.value_or(0) >= 0 &&
         record.peak_bytes.value_or(0) >= 0;
}

double to_four_digits(double x) { return std::stod(fmt::format("{:.4g}", x)); }

}  // namespace

Gate::Gate(const std::filesystem::path& root, harness::DeviceInfo device)
    : file_(harness::baseline_path(root, device.type, "speed")), device_(std::move(device)) {
  read();
}

void Gate::read() {
  if (!exists(file_)) return;
  const Json document = harness::read_json(file_);
  harness::require_format_version(document, kBaselineVersion, file_);
  try {
    document.at("fingerprints").get_to(fingerprints_);
    document.at("workloads").get_to(records_);
  } catch (const Json::exception& error) {
    throw UsageError(fmt::format("{}: not a speed baseline: {}", file_.string(), error.what()));
  }
  for (const auto& [id, machines] : records_) {
    if (!std::ranges::all_of(machines, [](const auto& entry) { return is_sensible(entry.second); }))
      throw UsageError(fmt::format("{}: the record of {} is not possible", file_.string(), id));
  }
}

const Record* Gate::record(const std::string& id) const {
  if (!records_.contains(id)) return nullptr;
  const auto found = records_.at(id).find(device_.machine());
  return found == records_.at(id).end() ? nullptr : &found->second;
}

void Gate::judge(Outcome& outcome) const {
  const Record* const stored = record(outcome.id);
  if (stored == nullptr) {
    outcome.status = records_.contains(outcome.id) ? Status::kNotCompared : Status::kNew;
    if (outcome.status == Status::kNotCompared)
      outcome.notes.emplace_back("the baselines are of other machines");
    return;
  }
  const std::optional<int64_t> peak = outcome.timing->peak_bytes;
  const bool has_peaks = peak && stored->peak_bytes;
  const bool grew = has_peaks && *peak > *stored->peak_bytes * kMemoryLimit;

  if (Names changes = changed_options(stored->options, outcome.options); !changes.empty()) {
    if (has_peaks) changes.push_back(memory_change(*stored->peak_bytes, *peak));
    outcome.findings.push_back({"options", harness::join(changes, "; ")});
    outcome.status = grew ? Status::kMoreMemory : Status::kOptionsChanged;
    return;
  }
  outcome.status = judge_speed(*stored, outcome);
  if (grew) {
    outcome.findings.push_back({"memory", memory_change(*stored->peak_bytes, *peak)});
    outcome.status = Status::kMoreMemory;
  } else if (has_peaks && *peak * kMemoryLimit < *stored->peak_bytes) {
    outcome.notes.push_back(memory_change(*stored->peak_bytes, *peak));
  }
}

int Gate::accept(const std::vector<Outcome>& outcomes) {
  read();  // Another run may have accepted other workloads while these were being timed.
  int accepted = 0;
  for (const Outcome& outcome : outcomes) {
    if (!outcome.timing) continue;
    const PeerTiming& peer = outcome.timing->peers.front();
    Ratio ratio{to_four_digits(peer.ratio.value)};
    const Record* const old = record(outcome.id);
    if (peer.ratio.spread) {
      ratio.spread = to_four_digits(*peer.ratio.spread);
      ratio.peer_seconds = to_four_digits(peer.ratio.peer_seconds);
      ratio.handover_seconds = to_four_digits(peer.ratio.handover_seconds);
    } else if (old != nullptr && old->ratio.spread && old->kernel == outcome.kernel &&
               old->peer == peer.name && old->options == outcome.options) {
      ratio = old->ratio;  // A ratio from a busy machine would switch the gate off.
    }
    if (const std::optional<SteadyTimes>& steady = peer.ratio.steady)
      ratio.steady = {to_four_digits(steady->seconds), to_four_digits(steady->peer_seconds),
                      to_four_digits(steady->luck)};
    records_[outcome.id][device_.machine()] = {outcome.kernel, outcome.options, peer.name, ratio,
                                               outcome.timing->peak_bytes};
    ++accepted;
  }
  if (accepted == 0) return 0;
  fingerprints_[device_.machine()] = device_.fingerprint;
  const Json document{{"format_version", kBaselineVersion},
                      {"fingerprints", fingerprints_},
                      {"workloads", records_}};
  harness::write_atomically(file_, harness::to_text(document, 1) + "\n");
  return accepted;
}

int exit_status(const std::vector<Outcome>& outcomes, bool require_baseline) {
  const auto skipped = [](const Outcome& outcome) { return outcome.status == Status::kSkipped; };
  if (std::ranges::all_of(outcomes, skipped)) return 2;
  const Status worst = std::ranges::min_element(outcomes, {}, &Outcome::status)->status;
  if (worst == Status::kError) return 2;
  return worst <= (require_baseline ? Status::kNew : Status::kSlower) ? 1 : 0;
}

}  // namespace guardbit::bench
