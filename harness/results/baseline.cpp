#include "harness/results/baseline.h"

#include <fmt/format.h>
#include <algorithm>
#include <regex>

namespace guardbit::harness {
namespace {

// Adding a key keeps the version. Any other change raises it, and reading converts older files.
constexpr int kBaselineVersion = 1;

std::string one_per_line(const Json& object) {
  Names lines;
  for (const auto& [key, value] : object.items())
    lines.push_back("  " + to_text(key) + ": " + to_text(value));
  return "{\n" + join(lines, ",\n") + "\n }";
}

}  // namespace

std::filesystem::path baseline_path(const std::filesystem::path& root,
                                    const std::string& device_type, const std::string& op) {
  // Both names can come from a results file that someone else made.
  static const std::regex plain_name("[a-z0-9_-]+");
  for (const std::string& name : {device_type, op}) {
    if (name.size() > 200 || !std::regex_match(name, plain_name)) {
      throw UsageError(fmt::format("\"{}\" cannot name a device type or an op", name));
    }
  }
  return root / device_type / (op + ".json");
}

std::vector<std::filesystem::path> baseline_files(const std::filesystem::path& root,
                                                  const std::string& device_type) {
  std::vector<std::filesystem::path> files;
  if (!is_directory(root / device_type)) return files;
  for (const std::filesystem::path& file :
       std::filesystem::directory_iterator(root / device_type)) {
    const std::string name = file.filename();
    if (name.ends_with(".json") && name != "speed.json" && !name.starts_with('.'))
      files.push_back(file);
  }
  std::ranges::sort(files);
  return files;
}

BaselineFile read_baselines(const std::filesystem::path& file) {
  if (!exists(file)) return {};
  const Json document = read_json(file);
  require_format_version(document, kBaselineVersion, file);
  try {
    return {document.at("fingerprints"), document.at("cases")};
  } catch (const Json::exception& error) {
    throw UsageError(fmt::format("{}: not a baseline file: {}", file.string(), error.what()));
  }
}

void write_baselines(const BaselineFile& baselines, const std::filesystem::path& file) {
  if (baselines.cases.empty()) {
    std::filesystem::remove(file);
    return;
  }
  Json fingerprints = Json::object();
  Json cases = Json::object();
  for (const auto& [id, baseline] : baselines.cases) {
    Json& entry = cases[id] = without_defaults(baseline);
    entry["behaviour"] = without_defaults(baseline.behaviour);
    if (baseline.source) entry["source"] = without_defaults(*baseline.source);
    for (const auto& [machine, measurement] : baseline.machines) {
      entry["machines"][machine] = without_defaults(measurement);
      if (baselines.fingerprints.contains(machine))
        fingerprints[machine] = baselines.fingerprints.at(machine);
    }
  }
  write_atomically(
      file,
      fmt::format("{{\n \"format_version\": {},\n \"fingerprints\": {},\n \"cases\": {}\n}}\n",
                  kBaselineVersion, one_per_line(fingerprints), one_per_line(cases)));
}

}  // namespace guardbit::harness
