#include <algorithm>
#include <format>
#include <iostream>
#include <set>

#include "harness/cli/commands.h"
#include "harness/draft.h"
#include "reports/terminal.h"

namespace guardbit::harness {

namespace fs = std::filesystem;

int accept_command(const AcceptOptions& options) {
  const Run run = read_run(options.results);
  if (run.seed != kDefaultSeed) {
    throw UsageError(std::format("these results are of seed {}, but baselines hold seed {}",
                                 run.seed, kDefaultSeed));
  }
  if (run.devices.empty()) throw UsageError("these results do not come from `guardbit run`");
  Draft draft(options.baselines.value_or(run.baselines), std::cout);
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
    draft.prune([&](const std::set<std::string>& stored) {
      std::set<std::string> dead = options.selection.matching(stored);
      std::erase_if(dead, [&](const std::string& id) { return alive.contains(id); });
      return dead;
    });
  }
  draft.finish(options.dry_run);
  if (refused == 0) return 0;
  std::cout << std::format("Refused {} that failed: a wrong result is never a baseline\n",
                           counted(refused, "case"));
  return 1;
}

}  // namespace guardbit::harness
