#include "harness/run/repro/shrink.h"

#include <fmt/format.h>
#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <ranges>

#include "harness/cases/inputs.h"
#include "reference/execution/stop.h"

namespace guardbit::harness {
namespace {

using Clock = std::chrono::steady_clock;

std::string without_numbers(std::string text) {
  std::erase_if(text, [](unsigned char c) { return std::isdigit(c) != 0; });
  return text;
}

// Powers of two, and one past each: a fault in a partial tile passes at all of the former.
int64_t next_rung(int64_t size) {
  return std::has_single_bit<uint64_t>(size) ? size + 1 : 2 * (size - 1);
}

// Which part of an axis a trial keeps.
enum class Cut { kGenerated, kFront, kBack };

class Shrinker {
 public:
  Shrinker(const Case& c, const Failure& failure, uint64_t seed, const Supports& supports,
           const Invoker& invoke, double seconds)
      : op_(op_of(c)),
        target_(failure.result.findings[0]),
        seed_(seed),
        supports_(supports),
        invoke_(invoke),
        last_run_seconds_(seconds / 4),
        deadline_(Clock::now() +
                  std::chrono::milliseconds(std::llround(750 * std::min(seconds, 1e6)))),
        best_(c.is_generated() ? c : failure.c),
        original_(sizes()) {
    best_.extras = {};
    best_.expect.fail.reset();
  }

  std::optional<Failure> run() {
    Sizes generated;
    if (best_.is_generated()) {
      while (reduce(Cut::kGenerated)) continue;
      generated = best_.sizes;
      for (const auto& [axis, size] : generated) note_threshold(axis, {Cut::kGenerated});
      best_ = failure_of(best_, seed_, {}).c;
    }
    while (reduce(Cut::kFront) || reduce(Cut::kBack)) continue;
    for (const auto& [axis, size] : sizes()) {
      note_threshold(axis, {Cut::kFront, Cut::kBack});
      generated[axis] = size;
    }
    std::optional<Failure> smallest = confirmed(best_);
    if (!smallest) return std::nullopt;
    const Names simplified = simplify(*smallest);
    smallest->result.shrunk = summary(generated, simplified);
    return smallest;
  }

 private:
  double seconds_left() const {
    return std::chrono::duration<double>(deadline_ - Clock::now()).count();
  }
  bool has_time() const { return seconds_left() > 0; }

  // The sizes that can be changed. Of supplied inputs that is every named axis, unless an argument
  // with no named axes may depend on it.
  Sizes sizes() const {
    if (best_.is_generated()) return best_.sizes;
    const bool opaque = std::ranges::any_of(op_.arguments, [](const Argument& argument) {
      return argument.kind == Kind::kObject || argument.kind == Kind::kSizes;
    });
    Sizes all = op_.axis_sizes(*best_.given);
    std::erase_if(all,
                  [&](const auto& entry) { return opaque && entry.first != op_.dimensions[0]; });
    return all;
  }

  Case resized(const std::string& axis, int64_t size, Cut cut) const {
    Case trial = best_;
    if (cut == Cut::kGenerated) {
      trial.sizes[axis] = size;
    } else {
      const int64_t start = cut == Cut::kBack ? sizes().at(axis) - size : 0;
      trial.given = std::make_shared<Inputs>(
          op_.definition->refit(slice(op_, *best_.given, axis, start, start + size)));
    }
    return trial;
  }

  // A kernel must never see inputs that the reference refuses: it may not check them.
  std::optional<Result> attempt(Case trial) const {
    if (!has_time()) return std::nullopt;
    try {
      const reference::TimeLimit limit(deadline_);
      const Inputs inputs = make_inputs(trial, seed_);
      const Oracle valid(op_, inputs, trial.options, {});
    } catch (const UsageError&) {
      return std::nullopt;
    } catch (const reference::OutOfTime&) {
      return std::nullopt;
    }
    trial.timeout = std::min(trial.timeout, std::max(seconds_left(), 1.0));
    trial.extras.verdict_seconds = seconds_left();
    return invoke_(trial);
  }

  bool is_same_failure(const Result& result) const {
    const bool of_values = related_checks(target_.check, "bound");
    const auto same = [&](const Finding& finding) {
      return finding.check == target_.check &&
             (of_values || target_.check == "bits" ||
              (finding.kind == target_.kind &&
               without_numbers(finding.about) == without_numbers(target_.about)));
    };
    return result.status == Status::kWrong && std::ranges::any_of(result.findings, same) &&
           std::ranges::count(result.findings, "vacuous", &Finding::check) == 0;
  }

  bool try_size(const std::string& axis, int64_t size, Cut cut) {
    if (!has_time() || size >= sizes().at(axis)) return false;
    Case trial = resized(axis, size, cut);
    const std::optional<Result> result = attempt(trial);
    if (!result || !is_same_failure(*result)) return false;
    best_ = std::move(trial);
    return true;
  }

  // Small trials are cheap, so every axis is tried at 1, then at each rung, the rows last as
  // they save least. Then each is bisected. Returns whether anything shrank.
  bool reduce(Cut cut) {
    const Sizes before = sizes();
    Names axes;
    for (const auto& [axis, size] : before) axes.push_back(axis);
    std::ranges::stable_sort(axes, {}, [&](const std::string& axis) {
      return axis == op_.dimensions[0] ? 0 : -before.at(axis);
    });
    Sizes passing;
    for (int64_t rung = 1; rung < HostTensor::kMaxElements; rung = next_rung(rung)) {
      for (const std::string& axis : axes) {
        const int64_t size = supports_.nearest(axis, rung);
        if (size > passing[axis] && size < sizes().at(axis) && !try_size(axis, size, cut))
          passing[axis] = size;
      }
    }
    for (const std::string& axis : axes) {
      for (int64_t low = passing[axis], high = sizes().at(axis); high - low > 1;) {
        const int64_t middle = (low + high) / 2;
        const int64_t size = supports_.nearest(axis, middle);
        (size >= sizes().at(axis) || try_size(axis, size, cut) ? high : low) = middle;
      }
    }
    return sizes() != before;
  }

  void note_threshold(const std::string& axis, const std::vector<Cut>& cuts) {
    const int64_t size = sizes().at(axis);
    int64_t below = size - 1;
    while (below > 0 && supports_.nearest(axis, below) != below) --below;
    const auto passes = [&](Cut cut) {
      const std::optional<Result> result = attempt(resized(axis, below, cut));
      return result && result->status == Status::kPass;
    };
    if (below < 1 || !std::ranges::all_of(cuts, passes)) return;
    thresholds_[axis] = {
        size, axis == op_.dimensions[0]
                  ? fmt::format("fails from {}; {} {}", counted(size, op_.row_noun), below,
                                below == 1 ? "passes" : "pass")
                  : fmt::format("fails from {0}={1}; {0}={2} passes", axis, size, below)};
  }

  // A last run, which also gives the outputs and the cause. A flaky failure may not come again.
  std::optional<Failure> confirmed(Case c) const {
    const ScratchFolder scratch;
    c.extras = {.explain = true,
                .outputs_file = scratch / "outputs.safetensors",
                .verdict_seconds = std::max(seconds_left(), 0.0) + last_run_seconds_};
    const Result result = invoke_(c);
    return is_same_failure(result) ? std::optional(failure_of(c, seed_, result)) : std::nullopt;
  }

  // Other values could reach another fault, so the cause must stay the same too. None is made 0:
  // a kernel that computes nothing would pass such a case.
  Names simplify(Failure& failure) const {
    const std::vector<std::pair<const char*, double (*)(double)>> simpler{
        {"all 1", [](double) { return 1.0; }},
        {"whole numbers", [](double x) { return std::copysign(std::ceil(std::abs(x)), x); }}};
    const auto cause = [](const Failure& f) { return f.result.cause.value_or(Cause()).kind; };
    Names changes;
    for (const auto& [name, tensor] : best_.given->tensors) {
      if (!is_floating(tensor.dtype) || op_.argument(name).kind >= Kind::kBytes ||
          op_.argument(name).is_limited)
        continue;
      for (const auto& [words, change] : simpler) {
        auto inputs = std::make_shared<Inputs>(*failure.c.given);
        inputs->tensors[name] = tensor.map(tensor.dtype, change);
        if (inputs->tensors[name].bytes == tensor.bytes) break;
        Case trial = failure.c;
        trial.given = inputs;
        const std::optional<Result> quick = attempt(trial);
        std::optional<Failure> simple =
            quick && is_same_failure(*quick) ? confirmed(trial) : std::nullopt;
        if (!simple || cause(*simple) != cause(failure)) continue;
        failure = std::move(*simple);
        changes.push_back(name + " " + words);
        break;
      }
    }
    return changes;
  }

  Names summary(const Sizes& reached, const Names& simplified) const {
    Names parts;
    Names lines{""};
    bool smaller = false;
    for (const std::string& axis : op_.dimensions) {
      if (!reached.contains(axis)) continue;
      parts.push_back(fmt::format("{}={}", axis, reached.at(axis)));
      smaller |= original_.contains(axis) && reached.at(axis) < original_.at(axis);
      const auto threshold = thresholds_.find(axis);
      if (threshold != thresholds_.end() && threshold->second.first == reached.at(axis))
        lines.push_back(threshold->second.second);
    }
    lines[0] = smaller ? "to " + join(parts) : "to no smaller shape";
    if (!best_.given->earlier.empty()) lines[0] += ", after one call with the usual arguments";
    if (!simplified.empty()) lines[0] += ", with " + join(simplified);
    if (!has_time()) lines[0] += ", when time ran out";
    return lines;
  }

  const Op& op_;
  Finding target_;
  uint64_t seed_;
  const Supports& supports_;
  const Invoker& invoke_;
  double last_run_seconds_;  // Kept back from the trials, to confirm what they found.
  Clock::time_point deadline_;
  Case best_;
  Sizes original_;
  std::map<std::string, std::pair<int64_t, std::string>> thresholds_;
};

}  // namespace

bool can_shrink(const Finding& finding, const Case& c) {
  if (finding.check == "engaged" || finding.check == "vacuous" || finding.check == "process")
    return false;
  if (finding.check == "warnings") return !c.expect.warnings && !c.expect.notices;
  if (finding.check == "placement") return !c.expect.path;
  return finding.kind != Finding::kTimedOut;
}

Failure shrink(const Case& c, Failure failure, uint64_t seed, const Supports& supports,
               const Invoker& invoke, double seconds) {
  if (seconds <= 0 || !can_shrink(failure.result.findings[0], c)) return failure;
  std::optional<Failure> smaller = Shrinker(c, failure, seed, supports, invoke, seconds).run();
  return smaller ? std::move(*smaller) : std::move(failure);
}

}  // namespace guardbit::harness
