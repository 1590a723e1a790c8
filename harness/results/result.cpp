#include "harness/results/result.h"

#include <reproc++/run.hpp>

#include <fmt/format.h>
#include <algorithm>

#include "harness/base/hash.h"

namespace guardbit::harness {
namespace {

// Adding a key or a status keeps the version. Any other change raises it, and read_run converts
// older files.
constexpr int kResultsVersion = 1;

Json read_from_archive(const std::filesystem::path& archive) {
  std::string text;
  std::string complaint;
  const auto [status, error] =
      reproc::run(Names{"tar", "-xzOf", std::filesystem::absolute(archive), "./results.json"}, {},
                  reproc::sink::string(text), reproc::sink::string(complaint));
  if (status != 0 || error) {
    throw UsageError(fmt::format("{}: cannot read results.json from this archive {}",
                                 archive.string(), complaint));
  }
  return Json::parse(text);
}

bool has_verdict(const Result& result) {
  return result.judged != 0 || (result.behaviour.fails && result.behaviour.fails != "vacuous");
}

// What none of one kernel's results judged, in words.
std::optional<std::string> never_judged(const std::vector<Result*>& results) {
  if (std::ranges::none_of(results, [](const Result* result) { return has_verdict(*result); }))
    return "no case judged any output element; use inputs that have some";
  std::optional<Names> outputs;
  for (const Result* result : results) {
    // One with no score looked at no values, or only for a lost NaN.
    if (!has_verdict(*result) || !result->measured.score) continue;
    if (!outputs) outputs = result->unjudged_outputs;
    std::erase_if(*outputs, [&](const std::string& name) {
      return std::ranges::count(result->unjudged_outputs, name) == 0;
    });
  }
  if (!outputs || outputs->empty()) return std::nullopt;
  return fmt::format(
      "no case could judge {}: all zeros would pass, or it hangs on decisions that rounding could "
      "turn. Use other inputs or a tighter contract, or pass the decisions as an argument",
      join(*outputs));
}

}  // namespace

#define GUARDBIT_RESULT_FIELDS                                                                  \
  id, op, kernel, device, status, findings, notes, input_hash, exact_hash, behaviour, measured, \
      bound_is_vacuous, score_is_portable, not_compared, rerun, shared_process, where, cause,   \
      fits, shrunk, bundle, common_rules, seed, undecided, errors, baseline, said, judged,      \
      unjudged_outputs, overflowed, contract, source, probes_not_run

// nlohmann's macros fix the names of these variables.
void to_json(Json& nlohmann_json_j, const Result& nlohmann_json_t) {
  NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_TO, GUARDBIT_RESULT_FIELDS))
  if (nlohmann_json_t.sample) NLOHMANN_JSON_TO(sample)
  if (nlohmann_json_t.changed_in_torch) NLOHMANN_JSON_TO(changed_in_torch)
}

void from_json(const Json& nlohmann_json_j, Result& nlohmann_json_t) {
  static const Result nlohmann_json_default_obj{};
  NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_FROM_WITH_DEFAULT, sample,
                                           changed_in_torch, GUARDBIT_RESULT_FIELDS))
}

Json to_message(const Result& result) {
  Json message = result;
  message["cause_seconds"] = result.cause_seconds;
  message["hints"] = result.hints;
  for (size_t i = 0; const Finding& finding : result.findings)
    message["findings"][i++].update({{"kind", finding.kind}, {"about", finding.about}});
  return message;
}

Result from_message(const Json& message) {
  Result result = message;
  result.hints = message.value("hints", SearchHints());
  result.cause_seconds = message.value("cause_seconds", 0.0);
  for (size_t i = 0; Finding& finding : result.findings) {
    const Json& given = message.at("findings").at(i++);
    finding.kind = given.value("kind", Finding::kGeneral);
    finding.about = given.value("about", "");
  }
  return result;
}

Names DeviceInfo::lacked_dtypes() const {
  if (kind == "mps") return {"float64", "float8_e4m3fn", "float8_e5m2"};
  return has_bfloat16 ? Names() : Names{"bfloat16"};
}

std::string DeviceInfo::machine() const {
  Json lasting = fingerprint;
  if (lasting.is_object()) lasting.erase(kTestedLibrary);
  return Hash().add(to_text(lasting)).hex().substr(0, 8);
}

Json heading_of(const Run& run) {
  return {{"format_version", kResultsVersion},
          {"seed", run.seed},
          {"baselines", run.baselines},
          {"require_baseline", run.require_baseline},
          {"commit", run.commit},
          {"devices", run.devices},
          {"coverage", run.coverage},
          {"gaps", run.gaps},
          {"benchmarks", run.benchmarks},
          {"not_judged", run.not_judged},
          {"searches", run.searches}};
}

Run run_from_heading(const Json& heading, const std::string& source) {
  require_format_version(heading, kResultsVersion, source);
  Run run;
  heading.at("seed").get_to(run.seed);
  heading.at("devices").get_to(run.devices);
  run.baselines = heading.value("baselines", "baselines");
  run.require_baseline = heading.value("require_baseline", false);
  run.commit = heading.value("commit", run.commit);
  run.coverage = heading.value("coverage", run.coverage);
  run.gaps = heading.value("gaps", run.gaps);
  run.benchmarks = heading.value("benchmarks", run.benchmarks);
  run.not_judged = heading.value("not_judged", run.not_judged);
  run.searches = heading.value("searches", run.searches);
  return run;
}

void write_run(const Run& run, const std::filesystem::path& file) {
  std::string text = "{\n";
  const Json heading = heading_of(run);
  for (const auto& [key, value] : heading.items())
    text += fmt::format(" \"{}\": {},\n", key, to_text(value));
  // One result a line: as a tree, all of them at once would take ten times their text.
  text += " \"results\": [";
  for (const Result& result : run.results)
    text += (&result == run.results.data() ? "\n  " : ",\n  ") + to_text(result);
  write_atomically(file, text += "\n ]\n}\n");
}

Run read_run(const std::filesystem::path& path) {
  try {
    const Json document = path.extension() == ".gz"
                              ? read_from_archive(path)
                              : read_json(is_directory(path) ? path / "results.json" : path);
    Run run = run_from_heading(document, path);
    document.at("results").get_to(run.results);
    return run;
  } catch (const Json::exception& error) {
    throw UsageError(fmt::format("{}: not a results file: {}", path.string(), error.what()));
  }
}

void require_something_judged(std::vector<Result>& results) {
  std::map<Names, std::vector<Result*>> kernels;
  for (Result& result : results) {
    // A merge adds its machine to the name of a shard's device.
    const std::string device = result.device.substr(0, result.device.find('@'));
    if (result.status != Status::kSkipped)
      kernels[{result.kernel, result.op, device}].push_back(&result);
  }
  for (const auto& [kernel, own] : kernels) {
    if (std::ranges::any_of(own, is_unacceptable, &Result::status)) continue;
    const std::optional<std::string> problem = never_judged(own);
    if (!problem) continue;
    for (Result* result : own) {
      result->status = Status::kInconclusive;
      result->findings = {{"vacuous", *problem}};
    }
  }
}

}  // namespace guardbit::harness
