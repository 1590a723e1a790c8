#include "reports/comparison.h"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <set>

#include "harness/results/margins.h"
#include "reports/overview.h"

namespace guardbit::reports {
namespace {

using harness::Json;
using harness::Names;
using harness::Result;
using harness::Run;
using harness::Status;
using harness::UsageError;

using TypePair = std::array<std::string, 2>;
// By name. Two devices of one type may both have run a case.
using Cases = std::map<std::string, std::vector<const Result*>>;

std::map<std::string, Cases> by_device_type(const Run& run) {
  std::map<std::string, Cases> types;
  for (const Result& result : run.results)
    types[device_type(result, run)][name_of(result)].push_back(&result);
  return types;
}

Names keys_of(const std::map<std::string, Cases>& types) {
  Names names;
  for (const auto& [name, cases] : types) names.push_back(name);
  return names;
}

// One aspect of one case: either why it cannot be compared, or what it was and is.
struct Outcome {
  const char* obstacle = nullptr;
  std::string before = {};
  std::string after = {};
  double weight = 0;
};

bool was_judged(const Result& r) {
  return r.status != Status::kError && r.status != Status::kInconclusive &&
         r.status != Status::kSkipped;
}

const char* obstacle_to_figures(const Result& a, const Result& b, bool both_have_one) {
  if (!was_judged(a) || !was_judged(b)) return "not run";
  if (a.input_hash != b.input_hash) return "other inputs";
  return both_have_one ? nullptr : "not measured";
}

// What the checks said. What the run's own baselines said is no fact about the kernel.
Status verdict_of(const Result& r) {
  if (is_unacceptable(r.status) || r.status == Status::kSkipped) return r.status;
  return r.behaviour.fails ? Status::kKnownFailure : Status::kPass;
}

Outcome compare_verdicts(const Result& a, const Result& b) {
  if (!was_judged(a) && a.status == b.status) return {"not run"};
  const auto text = [](const Result& r) {
    std::set<std::string> checks;
    for (const harness::Finding& finding : r.findings) checks.insert(finding.check);
    checks.erase("baseline");
    return std::string(words(verdict_of(r)).total) +
           (checks.empty() ? "" : " (" + harness::join({checks.begin(), checks.end()}) + ")");
  };
  return {nullptr, text(a), text(b),
          static_cast<double>(verdict_of(a)) - static_cast<double>(verdict_of(b))};
}

Outcome compare_scores(const Result& a, const Result& b) {
  if (const char* why = obstacle_to_figures(a, b, a.measured.score && b.measured.score))
    return {why};
  const double before = *a.measured.score;
  const double after = *b.measured.score;
  if (std::max(before, after) <= harness::kSameMachine.limit(std::min(before, after))) return {};
  return {nullptr, fmt::format("{:.3g}", before), fmt::format("{:.3g}", after), after - before};
}

Outcome compare_bits(const Result& a, const Result& b) {
  const bool all_bits = a.measured.bits && b.measured.bits;
  if (const char* why = obstacle_to_figures(a, b, all_bits || (a.exact_hash && b.exact_hash)))
    return {why};
  return all_bits ? Outcome{nullptr, *a.measured.bits, *b.measured.bits}
                  : Outcome{nullptr, *a.exact_hash, *b.exact_hash};
}

Outcome compare_memory(const Result& a, const Result& b) {
  if (const char* why = obstacle_to_figures(a, b, a.measured.peak_bytes && b.measured.peak_bytes))
    return {why};
  const double before = *a.measured.peak_bytes;
  const double after = *b.measured.peak_bytes;
  if (std::abs(after - before) <= harness::kPeakMargin * before) return {};
  const double growth = (after - before) / std::max(before, 1.0);
  return {nullptr, fmt::format("{:.0f} bytes", before),
          fmt::format("{:.0f} bytes{}", after,
                      before > 0 ? fmt::format(" ({:+.1f}%)", 100 * growth) : ""),
          growth};
}

// An object's leaves that differ from another's, as "switches.cublas_tf32".
void add_changes(const std::string& name, const Json& before, const Json& after,
                 std::vector<Difference>& changes) {
  if (before == after) return;
  if (!before.is_object() || !after.is_object()) {
    const auto text = [](const Json& x) { return x.is_null() ? "none" : harness::plain(x); };
    changes.push_back({name, text(before), text(after)});
    return;
  }
  Json all = before;
  all.update(after);
  for (const auto& [key, ignored] : all.items()) {
    add_changes(name.empty() ? key : fmt::format("{}.{}", name, key), before.value(key, Json()),
                after.value(key, Json()), changes);
  }
}

// With outputs on the kernel's own device named alike, whichever that is.
Json behaviour_of(const Result& result) {
  harness::Behaviour behaviour = result.behaviour;
  const std::string own = " on " + result.device.substr(0, result.device.find_first_of(":@"));
  for (std::string& output : behaviour.outputs) {
    if (output.ends_with(own)) output.resize(output.size() - own.size());
  }
  return behaviour;
}

Outcome compare_behaviour(const Result& a, const Result& b) {
  if (!was_judged(a) || !was_judged(b)) return {"not run"};
  if (a.behaviour.outputs.empty() || b.behaviour.outputs.empty()) return {"not measured"};
  std::vector<Difference> changes;
  if (a.behaviour != b.behaviour) add_changes("", behaviour_of(a), behaviour_of(b), changes);
  const auto is_unsteady = [&](const Difference& change) {
    return (a.shared_process || b.shared_process) &&
           (change.subject == "warnings" || change.subject == "notices");
  };
  if (std::erase_if(changes, is_unsteady) > 0 && changes.empty())
    return {"warnings of a shared process"};
  Names before;
  Names after;
  for (const Difference& change : changes) {
    before.push_back(change.subject + "=" + change.before);
    after.push_back(change.subject + "=" + change.after);
  }
  return {nullptr, harness::join(before), harness::join(after)};
}

struct Rule {
  const char* aspect;
  Outcome (*compare)(const Result&, const Result&);
};
constexpr std::array<Rule, 5> kRules{{{"verdict", compare_verdicts},
                                      {"behaviour", compare_behaviour},
                                      {"error score", compare_scores},
                                      {"bits", compare_bits},
                                      {"peak memory", compare_memory}}};

void compare_case(const Result& a, const Result& b, const std::string& subject, Comparison& into) {
  ++into.common_cases;
  for (size_t i = 0; i < kRules.size(); ++i) {
    Aspect& aspect = into.aspects[i];
    const auto [obstacle, before, after, weight] = kRules[i].compare(a, b);
    if (obstacle != nullptr) {
      ++aspect.not_compared[obstacle];
    } else if (before == after) {
      ++aspect.same;
    } else {
      aspect.differences.push_back({subject, before, after, b.op, weight});
    }
  }
}

Json fingerprint_of(const Run& run, const std::string& type) {
  std::set<Json> all;
  for (const auto& [name, device] : run.devices) {
    if (device.type == type) all.insert(device.fingerprint);
  }
  return all.size() == 1 ? *all.begin() : Json(all);
}

bool held_on_fresh_seed(const Result* result) {
  return result->seed && !is_unacceptable(result->status);
}

void compare_types(const std::array<Cases, 2>& cases, const TypePair& types, Comparison& into) {
  const std::string label = types[0] == types[1] ? types[0] : types[0] + "/" + types[1];
  if (!cases[0].empty() && !cases[1].empty()) into.device_pairs.push_back(label);
  std::set<std::pair<std::string, std::string>> kernels;
  for (const size_t side : {0, 1}) {
    for (const auto& [name, results] : cases[side]) {
      const auto others = cases[1 - side].find(name);
      if (others == cases[1 - side].end() && std::ranges::all_of(results, held_on_fresh_seed)) {
        for (Aspect& aspect : into.aspects) ++aspect.not_compared["a fresh seed of one run"];
      } else if (others == cases[1 - side].end()) {
        into.only_in[side].push_back(fmt::format("{} on {}", name, types[side]));
      } else if (side == 0) {
        // The side with fewer results lends its last to each of the other's remaining ones.
        for (size_t i = 0; i < std::max(results.size(), others->second.size()); ++i) {
          const Result& a = *results[std::min(i, results.size() - 1)];
          const Result& b = *others->second[std::min(i, others->second.size() - 1)];
          compare_case(a, b, fmt::format("{} on {}", name, label), into);
          if (a.kernel != b.kernel) kernels.emplace(a.kernel, b.kernel);
        }
      }
    }
  }
  for (const auto& [before, after] : kernels)
    into.environment.push_back({label + ".kernel", before, after});
}

// Among equals the ops take turns, so that the start of the list shows each.
void sort_worst_first(std::vector<Difference>& differences) {
  std::map<std::string, int64_t> turns;
  std::multimap<std::pair<double, int64_t>, Difference> sorted;
  for (const Difference& difference : differences)
    sorted.emplace(std::pair(-difference.weight, turns[difference.op]++), difference);
  differences.clear();
  for (auto& [order, difference] : sorted) differences.push_back(std::move(difference));
}

std::vector<TypePair> pair_up(const Names& before, const Names& after) {
  if (before.size() == 1 && after.size() == 1) return {{before[0], after[0]}};
  std::set<std::string> all(before.begin(), before.end());
  all.insert(after.begin(), after.end());
  std::vector<TypePair> pairs;
  pairs.reserve(all.size());
  for (const std::string& type : all) pairs.push_back({type, type});
  return pairs;
}

}  // namespace

bool Comparison::differs() const {
  return !only_in[0].empty() || !only_in[1].empty() || !gaps[0].empty() || !gaps[1].empty() ||
         std::ranges::any_of(aspects, [](const Aspect& a) { return !a.differences.empty(); });
}

Comparison compare_runs(const Run& before, const Run& after, const Names& types) {
  std::map<std::string, Cases> old_cases = by_device_type(before);
  std::map<std::string, Cases> new_cases = by_device_type(after);
  const Names old_types = keys_of(old_cases);
  const Names new_types = keys_of(new_cases);
  if (old_types.empty() || new_types.empty()) throw UsageError("one of the runs holds no result");
  std::vector<TypePair> pairs = pair_up(old_types, new_types);
  if (!types.empty()) {
    pairs = {{harness::pick("device type of the first run", types.at(0), old_types),
              harness::pick("device type of the second run", types.at(1), new_types)}};
  }

  Comparison comparison;
  comparison.gaps = {before.gaps, after.gaps};
  for (const Rule& rule : kRules) comparison.aspects.push_back({rule.aspect});
  add_changes("commit", before.commit, after.commit, comparison.environment);
  add_changes("seed", before.seed, after.seed, comparison.environment);
  for (const TypePair& pair : pairs) {
    const size_t paired = comparison.device_pairs.size();
    compare_types({old_cases[pair[0]], new_cases[pair[1]]}, pair, comparison);
    if (comparison.device_pairs.size() == paired) continue;
    add_changes(comparison.device_pairs.back(), fingerprint_of(before, pair[0]),
                fingerprint_of(after, pair[1]), comparison.environment);
  }
  if (comparison.common_cases == 0) {
    throw UsageError(
        fmt::format("no case is in both runs, whose device types are {} and {}{}",
                    harness::join(old_types), harness::join(new_types),
                    comparison.device_pairs.empty() ? "; --devices names the two to compare" : ""));
  }
  if (const Aspect& verdicts = comparison.aspects[0];
      verdicts.same == 0 && verdicts.differences.empty())
    throw UsageError("none of the cases that are in both runs was judged");
  for (Aspect& aspect : comparison.aspects) sort_worst_first(aspect.differences);
  return comparison;
}

std::vector<Agreement> agreement_within(const Run& run) {
  const std::map<std::string, Cases> types = by_device_type(run);
  std::vector<Agreement> all;
  for (auto a = types.begin(); a != types.end(); ++a) {
    for (auto b = std::next(a); b != types.end(); ++b) {
      Agreement& agreement = all.emplace_back(Agreement{{a->first, b->first}});
      for (const auto& [name, results] : a->second) {
        const auto others = b->second.find(name);
        if (others == b->second.end()) continue;
        const Outcome bits = compare_bits(*results[0], *others->second[0]);
        ++(bits.obstacle != nullptr    ? agreement.not_compared
           : bits.before == bits.after ? agreement.same
                                       : agreement.different);
      }
    }
  }
  return all;
}

}  // namespace guardbit::reports
