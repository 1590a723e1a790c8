#include <algorithm>
#include <format>
#include <iostream>
#include <set>

#include "harness/baseline.h"
#include "harness/cli/commands.h"
#include "harness/probes/device.h"
#include "harness/worker.h"
#include "reports/terminal.h"

namespace guardbit::harness {
namespace {

std::string shell_word(const std::string& word) {
  const auto safe = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("/._-:=,+").find(c) != std::string::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, safe)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

std::string rerun_line(const RunOptions& options, const Case& c, const std::string& device) {
  Names words{"guardbit", "run"};
  if (!options.selection.paths.empty()) words.push_back(c.file);
  const auto add = [&](const char* flag, const std::string& value) {
    words.insert(words.end(), {flag, value});
  };
  add("--filter", c.id);
  if (device != "cpu") add("--device", device);
  if (c.tier != "quick") add("--tier", c.tier);
  if (options.kernel) add("--kernel", *options.kernel);
  if (options.seed != kDefaultSeed) add("--seed", std::to_string(options.seed));
  for (const std::string& library : options.libraries) add("--load", library);
  if (options.baselines) add("--baselines", *options.baselines);
  std::ranges::transform(words, words.begin(), shell_word);
  return join(words, " ");
}

// One device's share of a run.
struct Job {
  std::string device;
  std::unique_ptr<Worker> worker;
  std::vector<const Case*> cases;
  std::map<std::string, BaselineFile> baselines;  // By op.
};

// Everything that can be wrong with the request is found here, before any case runs.
std::vector<Job> plan(const RunOptions& options, const std::vector<Case>& cases,
                      const std::filesystem::path& root) {
  std::vector<Job> jobs;
  for (const std::string& name : options.devices.empty() ? Names{"cpu"} : options.devices) {
    const std::string device = canonical_device(name);
    if (std::ranges::count(jobs, device, &Job::device) > 0) continue;
    Job& job = jobs.emplace_back();
    job.device = device;
    job.worker = std::make_unique<Worker>(program_path(), device, options.libraries);
    const DeviceInfo& info = job.worker->device();
    for (const Case& c : cases) {
      if (!c.devices.empty() && std::ranges::count(c.devices, info.kind) == 0) continue;
      job.cases.push_back(&c);
      if (!job.baselines.contains(c.op))
        job.baselines[c.op] = read_baselines(baseline_path(root, info.type, c.op));
    }
  }
  return jobs;
}

}  // namespace

int run_command(const RunOptions& options) {
  // A run that stops early must not leave an older run's results to be taken for its own.
  const std::filesystem::path results_file = options.out / "results.json";
  std::filesystem::remove(results_file);

  std::vector<Case> cases = options.selection.cases();
  for (Case& c : cases) {
    c.substituted = options.kernel && *options.kernel != c.kernel;
    c.kernel = options.kernel.value_or(c.kernel);
  }
  Run run;
  run.seed = options.seed;
  run.baselines = options.baselines.value_or(options.selection.default_baselines());
  std::vector<Job> jobs = plan(options, cases, run.baselines);
  size_t total = 0;
  for (const Job& job : jobs) total += job.cases.size();
  if (total == 0) throw UsageError("nothing is selected: these cases are for other devices");

  reports::Terminal terminal(total, options.verbose);
  for (Job& job : jobs) {
    const DeviceInfo& info = run.devices[job.device] = job.worker->device();
    for (const Case* c : job.cases) {
      terminal.starting(c->id, job.device);
      Result& result = run.results.emplace_back(job.worker->run(*c, options.seed));
      result.device = job.device;
      result.rerun = rerun_line(options, *c, job.device);
      compare_with_baseline(result, job.baselines[c->op], info, options.seed);
      terminal.finished(result);
    }
    job.worker.reset();
  }
  write_run(run, results_file);
  terminal.summarise(run, results_file, options.require_baseline);
  return exit_status(run.results, options.require_baseline);
}

}  // namespace guardbit::harness
