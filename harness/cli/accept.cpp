#include <algorithm>
#include <format>
#include <iostream>
#include <set>

#include "harness/baseline.h"
#include "harness/cli/commands.h"
#include "reports/terminal.h"

namespace guardbit::harness {
namespace {

namespace fs = std::filesystem;

// The baseline files that are being edited, and a count of the edits.
class Draft {
 public:
  explicit Draft(fs::path root) : root_(std::move(root)) {}

  void accept(Result result, const DeviceInfo& device) {
    BaselineFile& file = open(baseline_path(root_, device.type, result.op));
    const std::string machine = device.machine();
    Baseline fresh{result.kernel,
                   result.input_hash,
                   result.exact_hash,
                   result.behaviour,
                   {{machine, result.measured}}};
    file.fingerprints[machine] = device.fingerprint;
    const auto old = file.cases.find(result.id);
    if (old == file.cases.end()) {
      list("add", device.type, result.id, {});
      file.cases[result.id] = fresh;
      return;
    }

    // The run may have seen other baselines than these, so the comparison is made again.
    result.status = Status::kPass;
    result.findings.clear();
    result.notes.clear();
    compare_with_baseline(result, file, device, kDefaultSeed);
    Names changes = result.notes;
    for (const Finding& finding : result.findings) changes.push_back(finding.message);
    if (old->second.kernel != fresh.kernel)
      changes.push_back(std::format("kernel: {} → {}", old->second.kernel, fresh.kernel));

    if (changes.empty()) {
      // What held within its margin stays as reviewed, so that small drifts cannot add up.
      if (old->second.machines.emplace(machine, result.measured).second) ++new_machines_;
      return;
    }
    const size_t others = old->second.machines.size() - old->second.machines.count(machine);
    if (others > 0)
      changes.push_back(
          std::format("drops the outdated records of {}", counted(others, "other machine")));
    list("change", device.type, result.id, changes);
    old->second = fresh;
  }

  // Removes, from every device type's files, the selected baselines that are not `alive`.
  void prune(const Selection& selection, const std::set<std::string>& alive) {
    if (!is_directory(root_)) return;
    for (const fs::path& path : std::set<fs::path>(fs::recursive_directory_iterator(root_), {})) {
      if (path.extension() != ".json") continue;
      std::set<std::string> stored;
      for (const auto& [id, baseline] : open(path).cases) stored.insert(id);
      for (const std::string& id : selection.matching(stored)) {
        if (alive.contains(id)) continue;
        list("remove", path.parent_path().filename(), id, {});
        open(path).cases.erase(id);
      }
    }
  }

  void finish(bool dry_run) {
    for (const auto& [path, file] : files_) {
      if (!dry_run && file.cases != read_baselines(path).cases) write_baselines(file, path);
    }
    std::cout << std::format(
        "{} {}: {} added, {} changed, {} removed, {} recorded for a new machine\n",
        dry_run ? "Would update" : "Updated", root_.string(), counts_["add"], counts_["change"],
        counts_["remove"], new_machines_);
  }

 private:
  BaselineFile& open(const fs::path& path) {
    if (!files_.contains(path)) files_[path] = read_baselines(path);
    return files_[path];
  }

  void list(const std::string& action, const std::string& device_type, const std::string& id,
            const Names& details) {
    ++counts_[action];
    std::cout << reports::printable(std::format("{:7} {}  {}\n", action, id, device_type));
    for (const std::string& detail : details)
      std::cout << "          " << reports::printable(detail) << '\n';
  }

  fs::path root_;
  std::map<fs::path, BaselineFile> files_;
  std::map<std::string, int> counts_;
  int new_machines_ = 0;
};

}  // namespace

int accept_command(const AcceptOptions& options) {
  const Run run = read_run(options.results);
  if (run.seed != kDefaultSeed) {
    throw UsageError(std::format("these results are of seed {}, but baselines hold seed {}",
                                 run.seed, kDefaultSeed));
  }
  if (run.devices.empty()) throw UsageError("these results do not come from `guardbit run`");
  Draft draft(options.baselines.value_or(run.baselines));
  const std::set<std::string> chosen = options.selection.matching(ids_of(run.results));
  int selected = 0;
  int refused = 0;
  for (const Result& result : run.results) {
    if (result.status == Status::kSkipped || !chosen.contains(result.id)) continue;
    ++selected;
    if (result.status > Status::kUnexpectedPass) {
      draft.accept(result, run.devices.at(result.device));
    } else {
      ++refused;
      std::cout << reports::describe(result);
    }
  }
  if (selected == 0 && !options.prune) throw UsageError("nothing is selected among these results");
  if (options.prune) {
    std::vector<fs::path> files = options.selection.paths;
    files.push_back(default_cases());
    std::set<std::string> alive = ids_of(load_cases(files));
    alive.merge(ids_of(run.results));
    draft.prune(options.selection, alive);
  }
  draft.finish(options.dry_run);
  if (refused == 0) return 0;
  std::cout << std::format("Refused {} that failed: a wrong result is never a baseline\n",
                           counted(refused, "case"));
  return 1;
}

}  // namespace guardbit::harness
