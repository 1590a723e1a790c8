#include "harness/looser.h"

#include <algorithm>
#include <chrono>

#include "harness/inputs.h"
#include "harness/probes/device.h"

namespace guardbit::harness {
namespace {

constexpr std::chrono::seconds kTimeLimit(30);

// From the loosest to the one in force.
std::vector<std::optional<std::string>> accumulators(const Case& c, const DeviceInfo& device,
                                                     bool with_narrow) {
  const Op& op = op_of(c);
  const DType working = c.is_generated()
                            ? parse_dtype(c.dtype)
                            : op.working_dtype(make_inputs(c, kDefaultSeed), c.options);
  std::vector<std::optional<std::string>> ladder;
  const auto has = [&](const char* point) {
    return std::ranges::count(op.rounding_points, point) > 0;
  };
  if (with_narrow && has(reference::kPartialSums) && size_of(working) == 2)
    ladder.emplace_back(name_of(working));
  // Only a dump can come from tensor cores that nobody named.
  if (has(reference::kProducts) && device.kind.empty() && !c.contract.accumulator)
    ladder.insert(ladder.end(), {"volta", "ampere", "hopper"});
  ladder.push_back(c.contract.accumulator);
  return ladder;
}

class Search {
 public:
  Search(const std::vector<Case>& cases, std::vector<std::optional<std::string>> accumulators,
         const Invoker& invoke)
      : cases_(cases),
        invoke_(invoke),
        stated_(cases[0].contract),
        accumulators_(std::move(accumulators)) {}

  // Tightens against a few hard cases, and adds to them any other that the outcome fails.
  std::optional<ContractChanges> run() {
    for (std::optional<size_t> next = 0; next;) {
      hard_.push_back(*next);
      found_ = loosest();
      if (failure_under(found_, {*next})) return std::nullopt;
      tighten();
      std::vector<size_t> others;
      for (size_t i = 0; i < cases_.size(); ++i) {
        if (std::ranges::count(hard_, i) == 0) others.push_back(i);
      }
      next = failure_under(found_, others);
    }
    // If nothing had to change, the failure came and went by itself.
    if (found_ == stated_ || !passes_for_real()) return std::nullopt;
    return found_;
  }

 private:
  ContractChanges loosest() const {
    ContractChanges contract{accumulators_[0], stated_.tf32, false,
                             op_of(cases_[0]).rounding_points};
    contract.tf32 |= std::ranges::count(contract.may_round, reference::kProducts) > 0;
    return contract;
  }

  void tighten() {
    const auto attempt = [&](const auto& change) {
      ContractChanges tighter = found_;
      change(tighter);
      const bool holds = tighter == found_ || !failure_under(tighter, hard_);
      if (holds) found_ = tighter;
      return holds;
    };
    // Tensor cores are the likelier explanation, so they are given up last.
    const auto with = [&](const std::optional<std::string>& name) {
      return attempt([&](ContractChanges& c) { c.accumulator = name; });
    };
    if (accumulators_.size() > 1 && accumulators_[0] != "volta") with(accumulators_[1]);
    for (const std::string& point : Names(found_.may_round)) {
      if (std::ranges::count(stated_.may_round, point) == 0)
        attempt([&](ContractChanges& c) { std::erase(c.may_round, point); });
    }
    attempt([&](ContractChanges& c) { c.tf32 = stated_.tf32; });
    attempt([&](ContractChanges& c) { c.deterministic = stated_.deterministic; });
    for (size_t i = accumulators_.size() - 1; i > 0 && !with(accumulators_[i]);) --i;
  }

  Result verdict(size_t index, const ContractChanges& contract) const {
    Case c = cases_[index];
    c.contract = contract;
    return invoke_(c);
  }

  // A case that the contract makes vacuous speaks neither for it nor against it.
  std::optional<size_t> failure_under(const ContractChanges& contract,
                                      const std::vector<size_t>& indices) const {
    for (const size_t i : indices) {
      if (std::chrono::steady_clock::now() > deadline_) return i;
      const Findings findings = verdict(i, contract).findings;
      if (std::ranges::count(findings, "vacuous", &Finding::check) < std::ssize(findings)) return i;
    }
    return std::nullopt;
  }

  bool passes_for_real() const {
    return std::ranges::any_of(
        hard_, [&](size_t i) { return verdict(i, found_).status == Status::kPass; });
  }

  const std::vector<Case>& cases_;
  const Invoker& invoke_;
  ContractChanges stated_;
  std::vector<std::optional<std::string>> accumulators_;
  std::chrono::steady_clock::time_point deadline_ = std::chrono::steady_clock::now() + kTimeLimit;
  std::vector<size_t> hard_;
  ContractChanges found_;
};

}  // namespace

bool may_be_precision(const Result& result) {
  return std::ranges::all_of(result.findings, [](const Finding& finding) {
    if (finding.check == "bits") return finding.message.find("repeated") != std::string::npos;
    return std::ranges::count(Names{"bound", "exact", "noise", "bias"}, finding.check) > 0;
  });
}

bool is_a_mistake(const Result& result) {
  return may_be_precision(result) && result.cause && result.cause->kind != "unknown" &&
         !result.cause->kind.starts_with("narrow");
}

std::optional<ContractChanges> find_looser_contract(const std::vector<Case>& cases,
                                                    const DeviceInfo& device,
                                                    bool accumulator_suspected,
                                                    const Invoker& invoke) {
  if (cases.empty()) return std::nullopt;
  return Search(cases, accumulators(cases[0], device, accumulator_suspected), invoke).run();
}

void name_looser_contracts(const std::vector<Failed>& failures, const DeviceInfo& device,
                           const Invoker& invoke) {
  std::map<std::string, std::vector<Failed>> groups;
  for (const auto& [c, result] : failures)
    groups[join({c->op, c->kernel, c->dtype, to_text(c->contract)})].push_back({c, result});
  for (auto& [key, group] : groups) {
    // A looser contract that hides a known mistake is no advice.
    if (std::ranges::any_of(group, [](const Failed& f) { return is_a_mistake(*f.result); }))
      continue;
    std::erase_if(group, [](const Failed& f) { return !may_be_precision(*f.result); });
    std::vector<Case> cases;
    for (const Failed& failed : group) cases.push_back(*failed.c);
    const bool suspected = std::ranges::any_of(group, [](const Failed& f) {
      return f.result->cause && f.result->cause->kind == "narrow accumulator";
    });
    const std::optional<ContractChanges> looser =
        find_looser_contract(cases, device, suspected, invoke);
    if (!looser) continue;
    const Names switches = loose_switches(device.fingerprint);
    for (const Failed& failed : group) {
      failed.result->fits = brief(*looser);
      if (!switches.empty())
        failed.result->notes.push_back("these switches of PyTorch's are on, and cost precision: " +
                                       join(switches));
    }
  }
}

}  // namespace guardbit::harness
