#include "harness/run/runner.h"

#include <fmt/format.h>
#include <algorithm>
#include <chrono>

#include "harness/base/hash.h"
#include "harness/cases/inputs.h"
#include "harness/cases/node.h"
#include "harness/run/repro/bundle.h"
#include "harness/run/repro/shrink.h"
#include "harness/search/search.h"
#include "harness/verdict/looser.h"

namespace guardbit::harness {
namespace {

// An id is anyone's text, so only its plain characters reach the name of a file.
std::string bundle_name(const Case& c, const RunSettings& settings) {
  std::string name =
      fmt::format("{}-{:.40}-{}-{}", c.op, c.name, c.dtype, c.is_generated() ? c.family : "");
  std::erase_if(name, [](unsigned char x) {
    return x > 127 || (std::isalnum(x) == 0 && x != '-' && x != '_');
  });
  while (name.ends_with('-')) name.pop_back();
  Hash hash;
  hash.add(c.id).add(c.kernel).add(settings.device);
  if (settings.seed != kDefaultSeed) hash.add(std::to_string(settings.seed));
  return fmt::format("{}-{:.8}.safetensors", name, hash.hex());
}

// PyTorch's op may rightly differ from what another version did. If it is wrong, it stays wrong.
void attribute_to_torch(const BaselineFile& file, const Baseline& baseline,
                        const DeviceInfo& device, Result& result) {
  const auto version_in = [](const Json& fingerprint) {
    return plain(fingerprint.value("libtorch", Json()));
  };
  const std::string now = version_in(device.fingerprint);
  std::set<std::string> versions;
  for (const auto& [machine, measured] : baseline.machines) {
    if (file.fingerprints.contains(machine))
      versions.insert(version_in(file.fingerprints.at(machine)));
  }
  // Those are the case's own.
  const bool is_restated = baseline.behaviour.options != result.behaviour.options ||
                           (baseline.contract.is_null() ? !result.contract.empty()
                                                        : baseline.contract != result.contract);
  if (versions.empty() || versions.contains(now) || is_restated ||
      result.status == Status::kError || result.status == Status::kInconclusive)
    return;
  result.changed_in_torch = fmt::format("this is PyTorch's own op, in {}; the baseline is of {}",
                                        now, *versions.rbegin());
  if (result.status == Status::kWrong) return;
  for (const Finding& finding : result.findings) *result.changed_in_torch += "; " + finding.message;
  result.findings.clear();
  result.status = result.behaviour.fails ? Status::kKnownFailure : Status::kPass;
}

}  // namespace

Runner::Runner(Invoker invoke, RunSettings settings, const std::vector<Case>& cases)
    : invoke_(std::move(invoke)), settings_(std::move(settings)) {
  for (const Case& c : cases) {
    if (settings_.baselines && !baselines_.contains(c.op))
      baselines_[c.op] =
          read_baselines(baseline_path(*settings_.baselines, settings_.info.type, c.op));
  }
  has_baselines_ =
      settings_.baselines && !baseline_files(*settings_.baselines, settings_.info.type).empty();
}

Result Runner::run(const Case& c) {
  Result result = invoke_and_record(c);
  if (result.status == Status::kInconclusive && result.findings[0].check == "vacuous" &&
      may_be_skipped(c)) {
    result.status = Status::kSkipped;
    result.findings.clear();
    result.notes = {"the contract allows so much error here that all zeros would pass"};
  }
  conclude_case(c, result);
  if (settings_.baselines) compare(c, result);
  return result;
}

std::optional<SearchOutcome> Runner::explore(const std::vector<Case>& cases,
                                             const SearchLimits& limits, bool is_sweep) {
  const Domain domain = domain_of(cases, settings_.limits_of(cases[0].kernel), !is_sweep);
  if (domain.templates.empty()) return std::nullopt;
  const Invoker invoke = [this](const Case& c) { return invoke_and_record(c); };
  SearchOutcome outcome = (is_sweep ? sweep : search)(domain, limits, invoke);
  outcome.record.device = settings_.device;
  if (outcome.failure) conclude_case(outcome.failure->first, outcome.failure->second);
  return outcome;
}

Case Runner::with_extras(Case c) const {
  c.extras.explain = c.extras.known_failures = true;
  c.extras.cause_seconds = settings_.time->for_causes();
  if (settings_.out) c.extras.outputs_file = scratch_ / "outputs.safetensors";
  return c;
}

Result Runner::invoke_and_record(const Case& c) {
  std::filesystem::remove(scratch_ / "outputs.safetensors");
  Result result = invoke_(with_extras(c));
  settings_.time->spend_on_causes(result.cause_seconds);
  remember(c, result);
  return result;
}

void Runner::remember(const Case& c, const Result& result) {
  histories_[kernel_key(c)].add(c, result);
}

void Runner::conclude_case(const Case& c, Result& result) {
  result.device = settings_.device;
  result.source = source_of(c);
  if (result.status == Status::kWrong) {
    failed_[c.id] = c;
    const std::string kind = join({c.op, c.kernel, c.dtype, result.findings[0].check});
    if (settings_.out) follow_up(with_extras(c), shrunk_kinds_.insert(kind).second, result);
  } else if (result.status == Status::kKnownFailure && !c.expect.fail && settings_.out) {
    show_known_failure(c, result);
  }
}

// It is the user's device that has the fault, so the first of each kind is followed up as any
// other.
void Runner::show_known_failure(const Case& c, Result& result) {
  if (!shrunk_kinds_.insert(c.op + result.notes.at(0)).second) return;
  // With time of its own, which leaves the run's to the failures that nobody knows of.
  Runner apart(invoke_, settings_, {});
  apart.settings_.time = settings_.time->renewed();
  Case unexcused = apart.with_extras(c);
  unexcused.extras.known_failures = false;
  Result wrong = invoke_(unexcused);
  if (wrong.status != Status::kWrong) return;
  wrong.notes = result.notes;
  apart.remember(c, wrong);
  apart.follow_up(unexcused, /*is_first_of_its_kind=*/true, wrong);
  if (wrong.cause.value_or(Cause()).kind == "unknown") wrong.cause = result.cause;
  static_cast<FollowUp&>(result) = wrong;
}

void Runner::compare(const Case& c, Result& result) const {
  const BaselineFile& file = baselines_.at(c.op);
  const auto stored = file.cases.find(c.id);
  const bool anothers =
      c.is_user_kernel && stored != file.cases.end() && stored->second.kernel != c.kernel;
  static const BaselineFile none;
  compare_with_baseline(result, anothers && !settings_.compares_across_kernels ? none : file,
                        settings_.info, settings_.seed);
  if (result.status < Status::kNew && stored != file.cases.end() && runs_pytorchs_kernel(c))
    attribute_to_torch(file, stored->second, settings_.info, result);
  // As when a loaded kernel has gone, and the case falls back on the op's own.
  if (!c.is_user_kernel && !c.substituted && stored != file.cases.end() &&
      stored->second.kernel != c.kernel && !is_unacceptable(result.status) &&
      result.status != Status::kSkipped) {
    result.status = std::min(result.status, Status::kBehaviourChanged);
    result.findings.push_back(
        {"baseline", fmt::format("kernel: {} → {}", stored->second.kernel, c.kernel)});
  }
  if (result.status != Status::kNew) return;
  if (!has_baselines_) {
    if (result.behaviour.fails && !c.expect.fail) result.status = Status::kKnownFailure;
    return;
  }
  // Where a NaN lands is for the checks to say, and the other cases already hold the kernel's bits.
  if (c.has_nan() && !result.behaviour.fails) {
    result.status = Status::kPass;
    result.not_compared = {"score", "bits", "peak_bytes"};
  } else if (!settings_.allow_new && !c.may_be_new) {
    result.findings.push_back(
        {"baseline", "no baseline speaks for this case, so a change to the kernel would not show"});
  }
}

CaseSource Runner::source_of(const Case& c) const {
  const auto library = settings_.library_of.find(c.kernel);
  return {c.file.empty()  ? ""
          : is_bundled(c) ? kBundledSource
                          : std::filesystem::proximate(c.file).generic_string(),
          library == settings_.library_of.end() ? "" : library->second, c.tier};
}

// One fault usually fails many cases, so only the first of each kind is shrunk.
void Runner::follow_up(const Case& c, bool is_first_of_its_kind, Result& result) {
  try {
    RunSettings settings = settings_;
    settings.supports = settings_.limits_of(c.kernel);
    const uint64_t seed = settings_.seed;
    Failure failure = failure_of(c, seed, result);
    if (settings_.origin != Origin::kNone && is_first_of_its_kind &&
        settings_.time->for_shrinking() > 0 && can_shrink(result.findings[0], c)) {
      const auto start = std::chrono::steady_clock::now();
      const Case whole = after_usual_call(c, invoke_, settings_.can_restart);
      failure = failure_of(whole, seed, result);
      if (const std::optional<Failure> replayed =
              histories_.at(kernel_key(c))
                  .replayed(whole, failure, seed, invoke_, settings_.can_restart)) {
        failure = *replayed;
        result.notes = failure.result.notes;
      } else {
        const Supports supports(Node(settings.supports, "supports"), op_of(c));
        failure = shrink(whole, std::move(failure), seed, supports, invoke_,
                         settings_.time->for_shrinking());
      }
      settings_.time->spend(
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    result.shrunk = failure.result.shrunk;
    const std::filesystem::path file = *settings_.out / "repro" / bundle_name(c, settings_);
    write_bundle({std::move(failure), settings}, file);
    result.bundle = file;
  } catch (const std::exception& error) {
    result.notes.push_back("no bundle was written: " + message_of(error));
  }
}

Json Runner::name_looser_contracts(std::span<Result> results) const {
  std::vector<Failed> failures;
  for (Result& result : results) {
    if (result.status == Status::kWrong && result.device == settings_.device)
      failures.push_back({&failed_.at(result.id), &result});
  }
  return harness::name_looser_contracts(failures, settings_.info, invoke_, *settings_.time);
}

}  // namespace guardbit::harness
