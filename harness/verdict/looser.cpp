#include "harness/verdict/looser.h"

#include <algorithm>
#include <chrono>
#include <set>

#include "harness/cases/inputs.h"
#include "reference/execution/stop.h"

namespace guardbit::harness {
namespace {

using Clock = std::chrono::steady_clock;
using Group = std::vector<Failed>;

bool has(const Names& names, std::string_view name) { return std::ranges::count(names, name) > 0; }

// Whether a failure is only of precision or of repeatability, which a contract can give up.
bool may_be_precision(const Failed& failed) {
  return std::ranges::all_of(failed.result->findings, [](const Finding& finding) {
    return finding.kind == Finding::kRepeatDiffers ||
           has({"bound", "exact", "noise", "bias"}, finding.check);
  });
}

// What the causes of a kernel's failures say about its contract.
struct Blame {
  bool mistake = false;  // Something that no contract allows.
  bool accumulator = false;
  bool tf32 = false;
  std::multiset<Names> points;  // Of each cause that names some.

  explicit Blame(const Group& group) {
    bool operand = false;
    for (const Failed& failed : group) {
      if (!failed.result->cause || !may_be_precision(failed)) continue;
      const Cause& cause = *failed.result->cause;
      mistake |= cause.kind != "unknown" && !cause.kind.starts_with("narrow");
      accumulator |= cause.kind == "narrow accumulator";
      operand |= cause.kind == "narrow operand";
      tf32 |= has(cause.points, kTf32);
      if (!cause.points.empty() && !has(cause.points, kTf32)) points.insert(cause.points);
      if (cause.kind == "narrow accumulator") points.insert({std::string(reference::kPartialSums)});
    }
    // Other roundings could mask narrow operands, but only tf32 allows them.
    mistake |= operand && !tf32 && points.empty();
  }

  // Whether a cause names this point alone, and none is named more often.
  bool singles_out(const std::string& point) const {
    const auto is_rarer = [&](const Names& some) { return mentions(some[0]) <= mentions(point); };
    return points.contains({point}) && std::ranges::all_of(points, is_rarer);
  }
  int64_t mentions(const std::string& point) const {
    return std::ranges::count_if(points, [&](const Names& some) { return has(some, point); });
  }
};

// Runs cases under other contracts, until the time is up.
class Trials {
 public:
  Trials(const Invoker& invoke, double seconds)
      : invoke_(invoke), start_(Clock::now()), seconds_(seconds) {}

  double spent() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  // kPass, kWrong, or kInconclusive if the contract makes the case vacuous.
  Status run(const Case& c, const ContractChanges& contract) {
    const std::string key = join({c.id, c.kernel, to_text(contract)});
    if (seen_.contains(key)) return seen_.at(key);
    Case trial = c;
    trial.contract = contract;
    trial.extras.verdict_seconds = seconds_ - spent();
    if (trial.extras.verdict_seconds <= 0) throw reference::OutOfTime();
    const Result result = invoke_(trial);
    if (spent() > seconds_ && result.status == Status::kInconclusive) throw reference::OutOfTime();
    return seen_[key] = result.status >= Status::kKnownFailure   ? Status::kPass
                        : result.status == Status::kInconclusive ? Status::kInconclusive
                                                                 : Status::kWrong;
  }

  // Whether a run with this contract would not fail on this case.
  bool holds(const Case& c, const ContractChanges& contract) {
    const Status status = run(c, contract);
    return status == Status::kPass || (status == Status::kInconclusive && may_be_skipped(c));
  }

 private:
  const Invoker& invoke_;
  Clock::time_point start_;
  double seconds_;
  std::map<std::string, Status> seen_;
};

// From the loosest to the one in force. One of 16 bits would excuse almost anything, so it is tried
// only if a cause points to it.
std::vector<std::optional<std::string>> accumulators(const Case& c, const DeviceInfo& device,
                                                     bool with_narrow) {
  const Op& op = op_of(c);
  const DType working = c.is_generated()
                            ? parse_dtype(c.dtype)
                            : op.working_dtype(make_inputs(c, kDefaultSeed), c.options);
  std::vector<std::optional<std::string>> ladder;
  if (with_narrow && has(op.rounding_points, reference::kPartialSums) && size_of(working) == 2)
    ladder.emplace_back(name_of(working));
  // Only a dump can come from tensor cores that nobody named.
  if (has(op.rounding_points, reference::kProducts) && device.kind.empty() &&
      !c.contract.accumulator)
    ladder.insert(ladder.end(), {"volta", "ampere", "hopper"});
  ladder.push_back(c.contract.accumulator);
  return ladder;
}

// Finds changes to the contract of one kernel, op and dtype under which its failing cases pass, and
// of which none can be taken back.
class Search {
 public:
  Search(const Group& group, const Blame& blame, const DeviceInfo& device, Trials& trials)
      : group_(group),
        blame_(blame),
        trials_(trials),
        stated_(group[0].c->contract),
        accumulators_(accumulators(*group[0].c, device, blame.accumulator)),
        may_use_tf32_(blame.tf32 || device.kind == "cuda" || device.kind.empty()) {
    for (const std::string& point : reference::kGpuPoints) {
      if (device.kind == "cuda" || has(stated_.may_round, point)) points_.push_back(point);
    }
    std::ranges::copy(op_of(*group[0].c).rounding_points, std::back_inserter(points_));
  }

  // Tightens against a few hard cases, and adds to them any other that the outcome fails.
  std::optional<ContractChanges> run() {
    for (const Failed* next = group_.data(); next != nullptr; next = first_failure()) {
      hard_.push_back(next->c);
      // What the causes blame is the likeliest answer, and saves most of the trials.
      found_ = blamed();
      if (found_ == stated_ || !passes_hard_cases(found_)) found_ = loosest();
      if (!passes_hard_cases(found_)) return std::nullopt;
      tighten();
    }
    const auto passes = [&](const Case* c) { return trials_.run(*c, found_) == Status::kPass; };
    // If nothing had to change, the failure came and went by itself.
    if (found_ == stated_ || std::ranges::none_of(hard_, passes)) return std::nullopt;
    return found_;
  }

 private:
  ContractChanges blamed() const {
    ContractChanges contract{stated_.accumulator,
                             stated_.tf32 || blame_.tf32,
                             stated_.deterministic,
                             {},
                             stated_.promote_every};
    std::ranges::copy_if(points_, std::back_inserter(contract.may_round), [&](const auto& p) {
      return has(stated_.may_round, p) || blame_.mentions(p) > 0;
    });
    return contract;
  }

  ContractChanges loosest() const {
    const bool tf32 = may_use_tf32_ && has(points_, reference::kProducts);
    return {accumulators_[0], stated_.tf32 || tf32, false, points_, stated_.promote_every};
  }

  // A case that the contract makes vacuous speaks neither for it nor against it.
  bool passes_hard_cases(const ContractChanges& contract) const {
    return std::ranges::none_of(
        hard_, [&](const Case* c) { return trials_.run(*c, contract) == Status::kWrong; });
  }

  const Failed* first_failure() const {
    const auto found = std::ranges::find_if(
        group_, [&](const Failed& f) { return trials_.run(*f.c, found_) == Status::kWrong; });
    return found == group_.end() ? nullptr : &*found;
  }

  void tighten() {
    const auto attempt = [&](const auto& change) {
      ContractChanges tighter = found_;
      change(tighter);
      const bool holds = passes_hard_cases(tighter);
      if (holds) found_ = tighter;
      return holds;
    };
    const auto with = [&](auto& name) { return attempt([&](auto& c) { c.accumulator = name; }); };
    const bool has_other_accumulator = found_.accumulator != stated_.accumulator;
    // Tensor cores are the likelier explanation, so they are given up last.
    if (has_other_accumulator && accumulators_[0] != "volta") with(accumulators_[1]);
    if (!blame_.tf32) attempt([&](ContractChanges& c) { c.tf32 = stated_.tf32; });
    // One rounding can mask another, so those that a cause names are given up last.
    Names points = found_.may_round;
    std::ranges::stable_sort(points, {}, [&](const std::string& p) { return blame_.mentions(p); });
    for (const std::string& point : points) {
      if (!has(stated_.may_round, point) && !blame_.singles_out(point))
        attempt([&](ContractChanges& c) { std::erase(c.may_round, point); });
    }
    attempt([&](ContractChanges& c) { c.tf32 = stated_.tf32; });
    attempt([&](ContractChanges& c) { c.deterministic = stated_.deterministic; });
    for (size_t i = accumulators_.size() - 1; has_other_accumulator && i > 0; --i) {
      if (with(accumulators_[i])) break;
    }
  }

  const Group& group_;
  const Blame& blame_;
  Trials& trials_;
  ContractChanges stated_;
  std::vector<std::optional<std::string>> accumulators_;
  bool may_use_tf32_;
  Names points_;
  std::vector<const Case*> hard_;
  ContractChanges found_;
};

// PyTorch's switches that are set to let matrix products lose precision.
Names loose_switches(const Json& fingerprint) {
  if (fingerprint.is_null()) return {};  // A dump comes from no device of ours.
  const bool on_gpu = fingerprint.contains("gpu");
  const Json switches = fingerprint.value("switches", Json::object());
  Names loose;
  for (const auto& [name, value] : switches.items()) {
    if (value == true && name.starts_with("cublas") == on_gpu) loose.push_back(name);
  }
  return loose;
}

void name_for_group(Group group, const DeviceInfo& device, Trials& trials) {
  const Blame blame(group);
  std::erase_if(group, [](const Failed& f) { return !may_be_precision(f); });
  // A looser contract that hides a known mistake is no advice.
  if (blame.mistake || group.empty()) return;
  const std::optional<ContractChanges> looser = Search(group, blame, device, trials).run();
  const Names switches = loose_switches(device.fingerprint);
  for (const auto& [c, result] : group) {
    if (!looser || !trials.holds(*c, *looser)) continue;
    result->fits = brief(*looser);
    if (!switches.empty())
      result->notes.push_back("these switches of PyTorch's are on, and cost precision: " +
                              join(switches));
  }
}

// All that any of the results' `fits` allows, if every failure passes under that too.
Json common_contract(const Group& failures, Trials& trials) {
  ContractChanges all;
  for (const auto& [c, result] : failures) {
    if (result->fits.is_null()) return nullptr;
    const auto one = result->fits.get<ContractChanges>();
    if (one.accumulator && all.accumulator != "bfloat16") all.accumulator = one.accumulator;
    all.tf32 |= one.tf32;
    all.deterministic &= one.deterministic;
    std::ranges::copy_if(one.may_round, std::back_inserter(all.may_round),
                         [&](const std::string& point) { return !has(all.may_round, point); });
  }
  const auto holds = [&](const Failed& failed) { return trials.holds(*failed.c, all); };
  return !failures.empty() && std::ranges::all_of(failures, holds) ? brief(all) : Json();
}

}  // namespace

Json name_looser_contracts(const Group& failures, const DeviceInfo& device, const Invoker& invoke,
                           FollowUpTime& time) {
  std::map<std::string, Group> groups;
  for (const auto& [c, result] : failures)
    groups[join({c->op, c->kernel, c->dtype, to_text(c->contract)})].push_back({c, result});
  Trials trials(invoke, time.left());
  Json common;
  try {
    for (const auto& [key, group] : groups) name_for_group(group, device, trials);
    const auto is_alike = [&](const Failed& f) {
      return f.c->op == failures[0].c->op && f.c->kernel == failures[0].c->kernel;
    };
    if (std::ranges::all_of(failures, is_alike)) common = common_contract(failures, trials);
  } catch (const reference::OutOfTime&) {
    for (const Failed& failed : failures) {
      if (failed.result->fits.is_null() && may_be_precision(failed))
        failed.result->notes.emplace_back("time ran out in the search for a looser contract");
    }
  }
  time.spend(trials.spent());
  return common;
}

}  // namespace guardbit::harness
