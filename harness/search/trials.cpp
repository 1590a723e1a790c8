#include "harness/search/trials.h"

#include <fmt/format.h>
#include <algorithm>
#include <regex>

#include "harness/cases/inputs.h"
#include "reference/execution/parallel.h"

namespace guardbit::harness {
namespace {

// A statistical failure must come again on this many fresh sets of values.
constexpr int kConfirmations = 2;
// No drawn case should come near this. It guards against a wrong estimate of the cost.
constexpr double kMostVerdictSeconds = 120;
constexpr size_t kMostReasons = 16;
constexpr size_t kMostPaths = 64;

bool is_statistical(const Finding& finding) {
  return finding.check == "noise" || finding.check == "bias";
}

// The first line, and the same for all sizes.
std::string reason_in(const std::string& thrown) {
  static const std::regex number(R"(\b\d[\d.e+-]*)");
  const std::string line = thrown.substr(0, std::min<size_t>(thrown.find('\n'), 200));
  const size_t place = std::min(line.rfind(" (/"), line.size());
  return std::regex_replace(line.substr(0, place), number, "#") + line.substr(place);
}

}  // namespace

Trials::Trials(const Domain& domain, const SearchLimits& limits, const Invoker& invoke)
    : domain_(domain), limits_(limits), invoke_(invoke) {
  const Case& first = domain.templates.at(0);
  SearchRecord& record = outcome_.record;
  record.op = first.op;
  record.kernel = first.kernel;
  record.is_sweep = !first.draw->infers;
  record.seed = limits.seed;
  record.notes = domain.notes;
}

std::pair<SearchHints, bool> Trials::run(Case c) {
  if (is_over()) return {};
  SearchRecord& record = outcome_.record;
  for (const auto& [name, multiple] : size_multiples(c))
    c.sizes[name] = reference::round_up(c.sizes[name], multiple);
  // The values follow from the id.
  c.name =
      fmt::format("{}-{}-{}", record.is_sweep ? "sweep" : "search", record.seed, ++record.tried);
  c.id = id_of(c);
  c.extras.verdict_seconds = kMostVerdictSeconds;
  if (!c.invariant.empty() && !domain_.supports.takes_half_the_rows(c))
    std::erase_if(c.invariant, [](const Invariance& each) { return each.kind == "batch"; });
  Result result = invoke(c);
  std::pair learnt(result.hints, result.status == Status::kPass);
  work_ += result.hints.work;
  record.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  // Ctrl-C reaches a worker too, and its end is then no failure.
  if (limits_.proceed && !limits_.proceed(record)) {
    record.end = "interrupt";
    --record.tried;
    return {};
  }
  if (result.status == Status::kWrong) {
    count_failure(std::move(c), std::move(result));
  } else if (result.status == Status::kPass) {
    count_pass(c, result);
  } else {
    ++(result.status == Status::kKnownFailure ? record.known : record.left_out);
  }
  if (!is_over()) check_limits();
  return learnt;
}

bool Trials::run_regardless(const Case& c) {
  if (outcome_.record.end == "count") outcome_.record.end.clear();
  return run(c).second;
}

SearchOutcome Trials::finish() {
  if (!is_over()) outcome_.record.end = "count";
  return std::move(outcome_);
}

// A count of warnings was stated for other sizes.
Result Trials::invoke(const Case& c) const {
  Result result = invoke_(c);
  const auto is_count = [](const Finding& finding) { return finding.check == "warnings"; };
  if (c.expect.warnings && std::erase_if(result.findings, is_count) > 0)
    result.status = conclude(c, result.findings).status;
  return result;
}

bool Trials::is_promised(const Case& c) const {
  const Draw& draw = *c.draw;
  const auto is_in_a_range = [&](const Scalar& scalar) {
    return scalar.is_declared || !draw.scalars.contains(scalar.name);
  };
  const bool has_other_values = draw.any_sign || draw.exponent != 0 || !draw.emptied.empty();
  // An option may fit only the sizes that it was written for.
  const bool has_other_sizes = (!domain_.sizes_are_declared && !domain_.steps.empty()) ||
                               (!c.file.empty() && !c.own_op && !c.options.empty());
  return !has_other_values && !has_other_sizes && !draw.layouts && c.mode != "autocast" &&
         (!draw.indices || domain_.indices_are_declared) &&
         std::ranges::all_of(domain_.scalars, is_in_a_range);
}

bool Trials::is_known(const Case& c, const Result& result) const {
  return std::ranges::any_of(domain_.known_failures, [&](const Case& known) {
    return known.dtype == c.dtype && parameters_of(known) == parameters_of(c) &&
           known.options == c.options && (c.has_nan() || !known.has_nan()) &&
           conclude(known, result.findings).status == Status::kKnownFailure;
  });
}

void Trials::count_pass(const Case& c, const Result& result) {
  SearchRecord& record = outcome_.record;
  const Draw& draw = *c.draw;
  ++record.passed;
  for (const auto& [name, step] : domain_.steps) record.sizes[name].add(c.sizes.at(name));
  for (const auto& [name, value] : draw.scalars.items())
    record.add_scalar(name, value.is_boolean() ? (value == true ? 1 : 0) : value.get<double>());
  for (const auto& [name, has] : {std::pair("other indices", draw.indices.has_value()),
                                  {"other layouts", draw.layouts || c.layout != "contiguous"},
                                  {"any sign", draw.any_sign},
                                  {"empty states", !draw.emptied.empty()},
                                  {"many calls", c.calls >= kManyCalls},
                                  {c.mode.c_str(), !c.mode.empty()}}) {
    if (has) ++record.variations[name];
  }
  const std::string& path = result.hints.path;
  if (!path.empty() && (record.paths.size() < kMostPaths || record.paths.contains(path)))
    ++record.paths.try_emplace(path, result.behaviour.paths, result.hints.ops).first->second.cases;
}

void Trials::count_failure(Case c, Result result) {
  SearchRecord& record = outcome_.record;
  if (result.findings[0].kind == Finding::kThrew && !is_promised(c)) {
    std::string reason = reason_in(result.findings[0].about);
    if (record.declined.size() >= kMostReasons && !record.declined.contains(reason))
      reason = "for other reasons";
    ++record.declined.try_emplace(reason, 0, c.id).first->second.cases;
    return;
  }
  if (is_known(c, result)) {
    ++record.known;
    return;
  }
  for (int n = 0; n < kConfirmations && std::ranges::all_of(result.findings, is_statistical); ++n) {
    c.name += "-again";
    c.id = id_of(c);
    result = invoke(c);
    if (result.status == Status::kWrong) continue;
    ++record.unconfirmed;
    return;
  }
  Names varied;
  for (const auto& [name, value] : c.draw->scalars.items()) varied.push_back(name);
  if (c.draw->indices) varied.emplace_back("integer tensors");
  if (c.own_op && !varied.empty() && !is_promised(c)) {
    result.notes.push_back(fmt::format(
        "guardbit varied {} within what the reference takes; if the kernel never gets such values, "
        "say so with `fixed` or `ranges`",
        join(varied)));
  }
  record.end = "failure";
  outcome_.failure.emplace(std::move(c), std::move(result));
}

void Trials::check_limits() {
  SearchRecord& record = outcome_.record;
  if (limits_.cases && record.tried >= *limits_.cases) record.end = "count";
  if (limits_.work && work_ >= *limits_.work) record.end = "count";
  if (limits_.seconds && record.seconds >= *limits_.seconds) record.end = "time";
}

}  // namespace guardbit::harness
