#include <algorithm>
#include <iostream>
#include <list>

#include "harness/cli/commands.h"
#include "harness/probes/device.h"
#include "harness/worker.h"
#include "reports/terminal.h"

namespace guardbit::harness {
namespace {

std::string rerun_line(const RunOptions& options, const Case& c, const std::string& device) {
  Names words{"guardbit", "run"};
  if (!options.selection.paths.empty()) words.push_back(c.file);
  const auto add = [&](const char* flag, const std::string& value) {
    words.insert(words.end(), {flag, value});
  };
  if (c.guest || options.contract || options.supports) add("--op", c.op);
  add("--filter", c.id);
  if (device != "cpu") add("--device", device);
  if (c.tier != "quick") add("--tier", c.tier);
  if (options.kernel) add("--kernel", *options.kernel);
  if (options.seed != kDefaultSeed) add("--seed", std::to_string(options.seed));
  for (const std::string& library : options.libraries) add("--load", library);
  if (options.contract) add("--contract", *options.contract);
  if (options.supports) add("--supports", *options.supports);
  if (options.baselines) add("--baselines", *options.baselines);
  return shell_command(words);
}

// One device's share of a run.
struct Job {
  std::string device;
  std::optional<Worker> worker;
  std::vector<Case> cases;
  std::optional<Runner> runner;
};

std::list<Job> start_workers(const RunOptions& options) {
  std::list<Job> jobs;
  for (const std::string& name : options.devices.empty() ? Names{"cpu"} : options.devices) {
    const std::string device = canonical_device(name);
    if (std::ranges::count(jobs, device, &Job::device) > 0) continue;
    Job& job = jobs.emplace_back();
    job.device = device;
    job.worker.emplace(program_path(), device, options.libraries);
  }
  return jobs;
}

void assign(Job& job, const std::vector<Case>& cases, const RunOptions& options, const Run& run) {
  const DeviceInfo& info = job.worker->device();
  std::ranges::copy_if(cases, std::back_inserter(job.cases),
                       [&](const Case& c) { return c.runs_on(info.kind); });
  const RunSettings settings{.device = job.device,
                             .info = info,
                             .seed = run.seed,
                             .baselines = run.baselines,
                             .guests_inherit_baselines = options.baselines.has_value(),
                             .out = options.out,
                             .shrink_seconds = options.shrink_seconds,
                             .supports = parse_json(options.supports.value_or("{}"), "--supports"),
                             .libraries = options.libraries};
  job.runner.emplace([&job, seed = run.seed](const Case& c) { return job.worker->run(c, seed); },
                     settings, job.cases);
}

}  // namespace

int run_command(const RunOptions& options) {
  // A run that stops early must not leave an older run's results to be taken for its own.
  const std::filesystem::path results_file = options.out / "results.json";
  std::filesystem::remove(results_file);

  // Everything that can be wrong with the request is found before any case runs.
  std::vector<Case> cases = options.selection.load();
  std::list<Job> jobs = start_workers(options);
  cases = options.selection.select(
      adapt_cases(std::move(cases), options, jobs.front().worker->loaded_kernels()));
  Run run;
  run.seed = options.seed;
  // A guest's baselines are its author's, and never lie among the bundled ones.
  const bool has_guest = std::ranges::any_of(cases, &Case::guest);
  run.baselines =
      options.baselines.value_or(has_guest ? "baselines" : options.selection.default_baselines());
  size_t total = 0;
  for (Job& job : jobs) {
    assign(job, cases, options, run);
    total += job.cases.size();
  }
  if (total == 0) throw UsageError("nothing is selected: these cases are for other devices");

  reports::Terminal terminal(total, options.verbose);
  for (Job& job : jobs) {
    run.devices[job.device] = job.worker->device();
    for (const Case& c : job.cases) {
      terminal.starting(c.id, job.device);
      Result& result = run.results.emplace_back(job.runner->run(c));
      result.rerun = rerun_line(options, c, job.device);
      terminal.finished(result);
    }
    job.runner->name_looser_contracts(run.results);
    job.worker.reset();
  }
  write_run(run, results_file);
  terminal.summarise(run, results_file, options.require_baseline);
  return exit_status(run.results, options.require_baseline);
}

}  // namespace guardbit::harness
