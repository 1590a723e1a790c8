#include "audit/auditor.h"

#include <fmt/format.h>
#include <algorithm>

#include "harness/base/paths.h"
#include "harness/cases/node.h"
#include "harness/results/baseline.h"
#include "harness/run/plan.h"
#include "harness/verdict/common_rules.h"

namespace guardbit::audit {

using namespace harness;

namespace {

// The failing cases of a fault whose causes are scored.
constexpr int kExplainedFailures = 3;

bool is_normal(const Case& c) { return c.family == "normal" && c.layout == "contiguous"; }

Sizes first_shape(const std::vector<Case>& cases, const std::string& op) {
  return std::ranges::find_if(cases, [&](const Case& c) { return c.op == op && is_normal(c); })
      ->sizes;
}

// Whether a usual test would have these inputs: bell-shaped, dense, and of the op's first shape.
bool is_ordinary(const Case& c, const Outcome& outcome) {
  return is_normal(c) && c.sizes == outcome.ordinary_sizes;
}

int64_t volume(const Case& c) {
  int64_t product = 1;
  for (const auto& [dimension, size] : c.sizes) product *= size;
  return product;
}

// A kernel that dies gives no outputs, which every test notices.
bool objects(const Result& result, const std::string& rule) {
  return !result.common_rules.contains(rule) || !result.common_rules.at(rule);
}

void add_objection(const std::string& rule, bool ordinary, Objections& rules) {
  rules.on_all_inputs.insert(rule);
  if (ordinary) rules.on_normal_inputs.insert(rule);
}

bool failed(const Result& result) { return !result.findings.empty(); }

Names checks_of(const Result& result) {
  Names checks;
  for (const Finding& finding : result.findings) {
    if (std::ranges::count(checks, finding.check) == 0) checks.push_back(finding.check);
  }
  return checks;
}

void score_cause(const Result& result, Outcome& outcome) {
  if (outcome.cause == CauseScore::kWrong || !result.cause || result.cause->kind == "unknown")
    return;
  if (std::ranges::count(outcome.tested.causes, result.cause->kind) == 0) {
    outcome.cause = CauseScore::kWrong;
    outcome.named_cause = result.cause->kind;
    outcome.wrong_cause = result.id + ": " + result.cause->message;
  } else if (outcome.cause != CauseScore::kRight) {
    outcome.cause = CauseScore::kRight;
    outcome.named_cause = result.cause->kind;
  }
}

}  // namespace

Auditor::Auditor(Settings settings)
    : settings_(std::move(settings)), bundled_(load_cases({bundled("cases")})) {}

std::vector<Case> Auditor::cases_for(const AuditedKernel& tested) const {
  Request request{.selection = {.op = tested.op},
                  .cases = bundled_,
                  .device_kind = tested.device,
                  .kernel = tested.kernel,
                  .loaded = {tested.kernel}};
  const Json settings{{"contract", Json::parse(tested.format.contract)}};
  request.limits = Json::parse(tested.format.supports);
  request.adjust = [&](Case& c) { amend(c, Node(settings, tested.name)); };
  return plan(request).cases;
}

Result Auditor::run(const Case& c, const std::string& device, uint64_t seed) {
  std::unique_ptr<Worker>& worker = workers_[device];
  if (!worker)
    worker = std::make_unique<Worker>(program_path(), settings_.python_subject ? "cpu" : device,
                                      settings_.libraries);
  Result result = worker->run(c, seed);
  if (result.status == Status::kError)
    throw UsageError(fmt::format("{} on {}: {}", c.kernel, c.id, result.findings[0].message));
  return result;
}

const Result& Auditor::run_once(Case c, const std::string& kernel, const std::string& device,
                                uint64_t seed) {
  const std::tuple key(c.id, kernel, device, seed);
  if (results_.contains(key)) return results_.at(key);
  c.kernel = kernel;
  c.extras = {.common_rules = settings_.rules && seed == settings_.first_seed, .outputs_file = {}};
  return results_[key] = run(c, device, seed);
}

Result Auditor::run_fault(const Case& c, const AuditedKernel& fault, uint64_t seed) {
  Result result = run(c, fault.device, seed);
  if (!fault.needs_baseline) return result;
  const DeviceInfo& device = workers_.at(fault.device)->device();
  const Result& before = run_once(c, fault.control, fault.device, seed);
  BaselineFile accepted;
  accepted.cases[c.id] = {c.kernel,
                          before.input_hash,
                          before.exact_hash,
                          before.behaviour,
                          {{device.machine(), before.measured}}};
  compare_with_baseline(result, accepted, device, seed);
  return result;
}

void Auditor::audit_sound(uint64_t seed, const std::vector<Case>& cases, Outcome& outcome) {
  for (const Case& c : cases) {
    const Result& result = run_once(c, c.kernel, outcome.tested.device, seed);
    if (failed(result)) {
      if (outcome.checks.empty()) outcome.checks = checks_of(result);
      outcome.problems.push_back(fmt::format("rejected by {} with --seed {}: {}: {}", c.id, seed,
                                             result.findings[0].check, result.findings[0].message));
    }
    for (const auto& [rule, accepts] : result.common_rules) {
      if (!accepts && std::ranges::count(kCommonRules, rule) > 0)
        add_objection(rule, is_ordinary(c, outcome), outcome.rules);
    }
  }
}

// An objection, ours or a rule's, counts only where the control draws none. The case that catches
// the fault moves to the front, for the next seed to start with.
void Auditor::audit_fault(uint64_t seed, std::vector<Case>& cases, Outcome& outcome) {
  const AuditedKernel& fault = outcome.tested;
  const bool first = seed == settings_.first_seed;
  const bool explain = first && explains(fault);
  if (explain) outcome.cause = CauseScore::kUnknown;
  // Causes are scored in the order that a user meets them. Otherwise any catch will do, and a small
  // one costs least.
  if (seed == settings_.first_seed + (explains(fault) ? 1 : 0))
    std::ranges::stable_sort(cases, {}, volume);
  std::vector<size_t> catches;
  for (size_t i = 0; i < cases.size(); ++i) {
    Case c = cases[i];
    const bool ordinary = is_ordinary(c, outcome);
    const auto& objecting = ordinary ? outcome.rules.on_normal_inputs : outcome.rules.on_all_inputs;
    const bool hunting = std::ssize(catches) < (explain ? kExplainedFailures : 1);
    c.extras.explain = explain && hunting;
    c.extras.common_rules = first && settings_.rules && objecting.size() < kCommonRules.size();
    if (!hunting && !c.extras.common_rules) continue;

    const Result result = run_fault(c, fault, seed);
    const auto control = [&] { return run_once(c, fault.control, fault.device, seed); };
    for (const std::string& rule : c.extras.common_rules ? kCommonRules : Names()) {
      if (objects(result, rule) && !objects(control(), rule))
        add_objection(rule, ordinary, outcome.rules);
    }
    if (!hunting || !failed(result) || failed(control())) continue;
    if (outcome.checks.empty()) outcome.checks = checks_of(result);
    if (explain) score_cause(result, outcome);
    catches.push_back(i);
  }
  if (catches.empty()) {
    outcome.problems.push_back(fmt::format("survives with --seed {}", seed));
  } else if (!explain) {
    std::rotate(cases.begin(), cases.begin() + catches[0], cases.begin() + catches[0] + 1);
  }
}

// Their makers try them on bell-shaped values, and on no small shapes.
void Auditor::try_quantized_rules(const std::vector<Case>& cases, Outcome& outcome) {
  const AuditedKernel& tested = outcome.tested;
  const auto result = [&](const Case& c, const std::string& kernel) -> const Result& {
    return run_once(c, kernel, tested.device, settings_.first_seed);
  };
  for (const Case& c : cases) {
    if (!is_normal(c) || c.name != "families") continue;
    const Result& sound = result(c, tested.is_sound() ? tested.kernel : tested.control);
    for (const std::string& rule : kQuantizedRules) {
      if (!sound.common_rules.contains(rule)) return;
      std::set<std::string>& objecting =
          outcome.quantized_rules ? *outcome.quantized_rules : outcome.quantized_rules.emplace();
      if (objects(result(c, tested.kernel), rule) && (tested.is_sound() || !objects(sound, rule)))
        objecting.insert(rule);
    }
  }
}

Outcome Auditor::audit(const AuditedKernel& tested) {
  Outcome outcome{tested};
  std::vector<Case> cases = cases_for(tested);
  const bool has_format = !tested.format.name.empty();
  outcome.ordinary_sizes = first_shape(has_format ? cases : bundled_, tested.op);
  if (has_format && settings_.rules) try_quantized_rules(cases, outcome);
  for (uint64_t i = 0; i < settings_.seeds; ++i) {
    if (tested.is_sound()) {
      audit_sound(settings_.first_seed + i, cases, outcome);
    } else {
      audit_fault(settings_.first_seed + i, cases, outcome);
    }
  }
  return outcome;
}

}  // namespace guardbit::audit
