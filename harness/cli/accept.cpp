#include <fmt/format.h>
#include <algorithm>
#include <iostream>
#include <set>

#include "harness/cli/commands.h"
#include "harness/results/baseline_edit.h"
#include "harness/results/journal.h"
#include "reports/terminal.h"

namespace guardbit::harness {

namespace fs = std::filesystem;

namespace {

Run read_whole_run(const fs::path& path) {
  if (!exists(path / "results.json") && exists(path / kJournalName)) {
    throw UsageError(fmt::format(
        "the run in {} did not finish; `guardbit run --resume` does the rest", path.string()));
  }
  Run run = read_run(path);
  if (!run.gaps.empty())
    throw UsageError("these results are not those of a whole run: " + run.gaps[0].message);
  if (run.seed != kDefaultSeed) {
    throw UsageError(fmt::format("these results are of seed {}, but baselines hold seed {}",
                                 run.seed, kDefaultSeed));
  }
  if (run.devices.empty()) throw UsageError("these results do not come from `guardbit run`");
  return run;
}

// The folder that the run compared with, unless that could be a surprise.
fs::path baselines_of(const Run& run) {
  const auto refuse = [](const std::string& reason) {
    throw UsageError(reason + "; say with --baselines where to write");
  };
  if (run.baselines.empty()) refuse("these runs were compared with different baselines");
  const std::vector<Part> parts = run.coverage.get<Coverage>().parts;
  const fs::path folder = run.baselines;
  const bool within = *proximate(absolute(folder)).begin() != "..";
  const bool ran_here = std::ranges::count(parts, origin_of(folder), &Part::origin) > 0 &&
                        exists(weakly_canonical(absolute(folder) / ".."));
  if (!within && !ran_here && !parts.empty())
    refuse(fmt::format("these results name {}, which is outside this folder", run.baselines));
  if (holds_bundled_baselines(folder) && std::ranges::any_of(run.results, &Result::shared_process))
    refuse("a loaded kernel's results would replace the baselines of guardbit's own kernels");
  return folder;
}

// The cases that still exist, those of other shards included.
std::set<std::string> living_ids(const Run& run, std::vector<fs::path> files) {
  files.push_back(default_cases());
  std::set<std::string> alive = ids_of(load_cases(files));
  alive.merge(ids_of(run.results));
  const Coverage coverage = run.coverage;
  for (const auto& [request, ids] : coverage.requests) alive.insert(ids.begin(), ids.end());
  return alive;
}

}  // namespace

int accept_command(const AcceptOptions& options) {
  Run run = read_whole_run(options.results);
  std::erase_if(run.results, [](const Result& result) { return result.seed.has_value(); });
  BaselineEdit edit(options.baselines ? *options.baselines : baselines_of(run), std::cout,
                    options.dry_run ? BaselineEdit::Access::kRead : BaselineEdit::Access::kWrite);
  auto unreached = unreached_baselines(run);
  if (is_one_of_several_shards(run)) unreached.clear();
  std::set<std::string> chosen = ids_of(run.results);
  for (const auto& [type, ids] : unreached) chosen.insert(ids.begin(), ids.end());
  chosen = options.selection.matching(std::move(chosen));
  // A merge may hold several results of one case, of which one that failed speaks for all.
  const auto key_of = [&](const Result& r) {
    return std::pair(run.devices.at(r.device).type, r.id);
  };
  std::set<std::pair<std::string, std::string>> failed;
  for (const Result& result : run.results) {
    if (is_unacceptable(result.status)) failed.insert(key_of(result));
  }
  int selected = 0;
  int refused = 0;
  for (const Result& result : run.results) {
    if (result.status == Status::kSkipped || !chosen.contains(result.id)) continue;
    ++selected;
    if (is_unacceptable(result.status)) {
      ++refused;
      std::cout << reports::describe(result);
    } else if (!failed.contains(key_of(result))) {
      edit.accept(result, run.devices.at(result.device));
    }
  }
  for (const auto& [type, ids] : unreached) {
    for (const std::string& id : ids) {
      if (!chosen.contains(id)) continue;
      ++selected;
      edit.drop(type, id);
    }
  }
  if (selected == 0 && !options.prune) throw UsageError("nothing is selected among these results");
  if (options.prune) {
    const std::set<std::string> alive = living_ids(run, options.selection.paths);
    edit.prune([&](const std::set<std::string>& stored) {
      std::set<std::string> dead = options.selection.matching(stored);
      std::erase_if(dead, [&](const std::string& id) { return alive.contains(id); });
      return dead;
    });
  }
  edit.finish(options.dry_run);
  if (refused == 0) return 0;
  std::cout << fmt::format("Refused {} that did not pass: such a result is never a baseline\n",
                           counted(refused, "case"));
  return 1;
}

}  // namespace guardbit::harness
