#include <fmt/format.h>
#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <random>

#include "harness/base/hash.h"
#include "harness/base/provenance.h"
#include "harness/cli/commands.h"
#include "harness/cli/rerun.h"
#include "harness/probes/ggml/node_mapping.h"
#include "harness/probes/libtorch.h"
#include "harness/results/journal.h"
#include "harness/run/declared.h"
#include "harness/run/jobs.h"
#include "harness/run/not_judged.h"
#include "reports/files.h"
#include "reports/overview.h"
#include "reports/searches.h"
#include "reports/terminal.h"

namespace guardbit::harness {
namespace {

namespace fs = std::filesystem;

// As a shell gives for a command that Ctrl-C ended.
constexpr int kInterruptedStatus = 130;

volatile std::sig_atomic_t is_interrupted = 0;

// A search then ends, and the run is reported. A second Ctrl-C ends the process.
void catch_one_interrupt() {
  std::signal(SIGINT, [](int) {
    is_interrupted = 1;
    std::signal(SIGINT, SIG_DFL);
  });
}

std::list<Job> start_workers(const RunOptions& options) {
  // Threads that spin while they wait make a run ten times as long on cores that are shared.
  setenv("OMP_WAIT_POLICY", "passive", /*overwrite=*/0);
  if (options.max_memory)
    setenv(kMaxMemoryVariable, std::to_string(*options.max_memory).c_str(), 1);
  if (options.task) setenv(kTaskVariable, options.task->c_str(), 1);
  if (options.reduce) setenv(kReduceVariable, std::to_string(*options.reduce).c_str(), 1);
  std::list<Job> jobs;
  for (const std::string& name : options.devices.empty() ? Names{"cpu"} : options.devices) {
    const std::string device = canonical_device(name);
    if (std::ranges::count(jobs, device, &Job::device) > 0) continue;
    jobs.push_back({device, lowercase(name) == "cuda",
                    std::make_unique<Worker>(program_path(), device, options.libraries)});
  }
  // GPUs that were asked for by number have jobs of their own.
  if (std::ranges::any_of(jobs, [](const Job& job) { return job.device.starts_with("cuda:"); })) {
    for (Job& job : jobs) job.any_gpu = false;
  }
  return jobs;
}

// A worker of their own traces the references, so that no kernel's crash takes it along.
DeclaredCases declared_cases(const Job& job, const RunOptions& options) {
  const Selection& selection = options.selection;
  if (job.worker->declared().empty() || selection.op ||
      (!selection.paths.empty() && !options.with_bundled))
    return {};
  return plan_declared(std::make_shared<Worker>(program_path(), job.device, options.libraries),
                       options, options.seed.value_or(kDefaultSeed));
}

std::optional<uint64_t> choose_fresh_seed(const RunOptions& options,
                                          const std::optional<JournalContents>& old) {
  if (options.fresh_seed == options.seed.value_or(kDefaultSeed))
    throw UsageError("--fresh-seed must differ from the fixed seed");
  if (options.fresh_seed || options.seed || !options.selection.is_nightly())
    return options.fresh_seed;
  for (const Part& part : old ? old->run.coverage.get<Coverage>().parts : std::vector<Part>()) {
    if (part.fresh_seed && part.seed == kDefaultSeed) return part.fresh_seed;
  }
  std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>(1'000, 999'999'999)(entropy);
}

void assign(Job& job, const std::vector<Case>& cases, const Part& part, const RunOptions& options,
            const Run& run) {
  const DeviceInfo& info = job.worker->device();
  job.tasks.clear();
  job.cases.clear();
  std::ranges::copy_if(cases, std::back_inserter(job.cases), [&](const Case& c) {
    return c.runs_on(info.kind) && part.shard.holds(c.id);
  });
  for (const Case& c : job.cases) job.tasks.push_back({&c, std::nullopt});
  for (const Case& c : job.cases) {
    // An example's variations are scaled to fit under one seed.
    if (part.fresh_seed && c.is_generated() && !c.own_op)
      job.tasks.push_back({&c, part.fresh_seed});
  }
  job.settings = {.device = job.device,
                  .info = info,
                  .seed = run.seed,
                  .baselines = run.baselines,
                  .compares_across_kernels = options.baselines.has_value(),
                  // Those that came with guardbit are not the user's to add to.
                  .allow_new = options.allow_new || holds_bundled_baselines(run.baselines),
                  .out = options.out,
                  .time = std::make_shared<FollowUpTime>(options.shrink_seconds.value_or(
                      info.kind == kGgml ? kGgmlShrinkSeconds : kDefaultShrinkSeconds)),
                  .supports = parse_json(options.supports.value_or("{}"), "--supports"),
                  .origin = options.task ? Origin::kCallable : Origin::kNamed,
                  .libraries = options.libraries,
                  .can_restart = true};
  if (info.kind == kGgml) job.settings.supports.emplace("layouts", kGgmlLayouts);
  std::set<std::string> kernels;
  for (const Case& c : job.cases) kernels.insert(c.kernel);
  for (const auto& [library, offered] : job.worker->kernels_by_library()) {
    for (const std::string& kernel : kernels) {
      if (is_among(kernel, offered)) job.settings.library_of[kernel] = fs::path(library).filename();
    }
  }
}

// With cases/ gone, the bundled cases would pass in place of the user's.
void refuse_to_forget_own_cases(const fs::path& baselines, const std::string& device_type) {
  if (baselines != bundled("baselines") || exists(fs::path("cases"))) return;
  for (const auto& [id, baseline] : read_all_baselines("baselines", device_type)) {
    if (!baseline.source || !baseline.source->file.starts_with("cases/")) continue;
    throw UsageError(
        fmt::format("baselines/ holds {}, but {} is gone; restore it, or delete its baselines", id,
                    baseline.source->file));
  }
}

// Finds the device's baselines that have no case, and says what else will not be judged there.
void account_for(const Job& job, std::vector<Case> existing, const RunOptions& options, Part& part,
                 Run& run) {
  const DeviceInfo& info = job.settings.info;
  std::erase_if(existing, [&](const Case& c) { return !c.runs_on(info.kind); });
  refuse_to_forget_own_cases(run.baselines, info.type);
  const StoredBaselines stored = read_all_baselines(run.baselines, info.type);
  const IdleBaselines idle = find_idle_baselines(stored, existing, options);
  part.unreached = idle.unreached;
  // The ids of a declared kernel's cases hold a scale that follows from the seed.
  std::erase_if(part.unreached, [&](const std::string& id) {
    const std::optional<CaseSource>& source = stored.at(id).source;
    return run.seed != kDefaultSeed && source && is_python_file(source->file);
  });
  if (idle.of_others == 0) return;
  run.not_judged.push_back(fmt::format("{} in {}, of case files or kernels that were not asked for",
                                       counted(idle.of_others, "baseline"),
                                       (fs::path(run.baselines) / info.type).string()));
}

// A name for these cases with their kernels and settings, whichever folder their files lie in. Of
// the `libraries`, only Python files count, since each machine may compile its own.
std::string name_request(const std::vector<Case>& cases, const Names& libraries,
                         bool with_fresh_seed) {
  std::set<std::string> descriptions;
  for (Case c : cases) {
    c.file.clear();
    c.place.clear();
    for (auto& [name, source] : c.inputs)
      source.file = std::filesystem::path(source.file).filename();
    descriptions.insert(to_text(c));
  }
  for (const std::string& file : libraries) {
    if (is_python_file(file)) descriptions.insert(stamp_of(file));
  }
  Hash hash;
  for (const std::string& description : descriptions) hash.add(description);
  return hash.add(with_fresh_seed ? "fresh" : "fixed").hex();
}

// The code, baselines and inputs that a job's results depend on.
void stamp_files(const Job& job, Stamps& stamps) {
  const auto stamp = [&](const fs::path& file) {
    const auto [entry, fresh] = stamps.emplace(absolute(file), "");
    if (fresh) entry->second = stamp_of(file);
    return fresh;
  };
  stamps.insert(job.worker->code().begin(), job.worker->code().end());
  for (const Case& c : job.cases) {
    const fs::path baselines = baseline_path(*job.settings.baselines, job.settings.info.type, c.op);
    if (stamp(baselines)) read_baselines(baselines);  // A malformed one stops the run here.
    for (const auto& [name, source] : c.inputs) stamp(source.file);
  }
}

// Shares the selected cases out among the jobs, and describes the run that is about to start.
JournalContents share_out(std::list<Job>& jobs, const Plan& planned, const DeclaredCases& declared,
                          const RunOptions& options, std::optional<uint64_t> fresh_seed) {
  const std::vector<Case>& cases = planned.cases;
  JournalContents start{
      {},
      {options.libraries, options.baselines.has_value(), options.max_memory, options.allow_new},
      {}};
  Run& run = start.run;
  run.seed = options.seed.value_or(kDefaultSeed);
  run.baselines = options.baselines.value_or(options.selection.default_baselines(cases));
  run.require_baseline = options.require_baseline;
  run.commit = options.commit ? options.commit : current_commit();
  run.not_judged = find_unused_inputs(cases, options, jobs.front().worker->kernels_by_library());
  std::ranges::copy(declared.not_judged, std::back_inserter(run.not_judged));
  Coverage coverage;
  Part part{"",
            "",
            name_request(cases, options.libraries, fresh_seed.has_value()),
            options.selection.share(),
            run.seed,
            fresh_seed,
            run.commit,
            origin_of(run.baselines)};
  for (const Case& c : cases) coverage.requests[part.request].push_back(c.id);
  bool any = false;
  for (Job& job : jobs) {
    const DeviceInfo& info = run.devices[job.device] = job.worker->device();
    if (std::ranges::any_of(cases, [&](const Case& c) { return c.runs_on(info.kind); })) {
      any = true;
    } else {
      run.not_judged.push_back(fmt::format(
          "{}, where nothing ran, since the selected cases are for other devices", job.device));
    }
    part.device_type = info.type;
    part.machine = info.machine();
    assign(job, cases, part, options, run);
    job.settings.supports_of = declared.supports_of;
    account_for(job, planned.existing, options, part, run);
    coverage.parts.push_back(part);
    stamp_files(job, start.stamps);
  }
  if (!any) throw UsageError("nothing is selected: these cases are for other devices");
  run.coverage = coverage;
  return start;
}

// Beside another torch, only the bundled cases of PyTorch's ops can run.
void leave_out_own_kernels(Plan& planned, DeclaredCases& declared) {
  const std::optional<std::string>& problem = libtorch_fit().problem;
  if (!problem) return;
  const size_t count = std::erase_if(planned.cases, [](const Case& c) {
    return !c.is_user_kernel && !c.substituted && is_bundled(c) && !runs_pytorchs_kernel(c);
  });
  if (planned.cases.empty()) throw UsageError(*problem);
  if (count > 0)
    declared.not_judged.push_back(
        fmt::format("{} of guardbit's own kernels, since {}", counted(count, "case"), *problem));
}

// Whatever stopped the run may have reached its worker first. Other failures stand: trying again
// until a race is won would hide it.
bool is_worth_retrying(const Result& result) {
  if (result.status == Status::kError) return true;
  if (result.status == Status::kInconclusive) return result.findings[0].check == "resources";
  return !result.findings.empty() && result.findings[0].kind == Finding::kKilled;
}

// Takes over those of an earlier run's results that still hold.
void resume(std::list<Job>& jobs, JournalContents& start, const JournalContents& old) {
  std::map<std::tuple<std::string, std::string, std::optional<uint64_t>>, const Result*> done;
  for (const Result& result : old.run.results)
    done[{result.device, result.id, result.seed}] = &result;
  for (Job& job : jobs) {
    for (Task& task : job.tasks) {
      const Result* const result = done[{job.device, task.c->id, task.seed}];
      if (result == nullptr || is_worth_retrying(*result)) continue;
      task.result = start.run.results.emplace_back(*result);
    }
  }
  start.stamps = old.stamps;
  std::cout << fmt::format("Resuming after {}\n", counted(std::ssize(start.run.results), "case"));
}

Run collect(std::list<Job>& jobs, Run run) {
  run.results.clear();
  Coverage coverage = run.coverage;
  for (auto part = coverage.parts.begin(); Job& job : jobs) {
    const StoredBaselines stored = run.seed == kDefaultSeed
                                       ? read_all_baselines(run.baselines, part->device_type)
                                       : StoredBaselines();
    for (Task& task : job.tasks) {
      if (is_no_longer_judged(*task.result, stored)) part->unreached.push_back(task.c->id);
      run.results.push_back(std::move(*task.result));
    }
    for (SearchOutcome& outcome : job.explored) {
      run.searches.push_back(outcome.record);
      if (outcome.failure) run.results.push_back(outcome.failure->second);
    }
    part++->finished = true;
  }
  run.coverage = coverage;
  if (!is_one_of_several_shards(run)) require_something_judged(run.results);
  return run;
}

}  // namespace

int run_command(const RunOptions& asked) {
  const RunOptions options = fitted_to_devices(asked);
  reports::remove_files(options.out);
  const fs::path journal_file = options.out / kJournalName;
  auto old = options.resume ? read_journal(journal_file) : std::nullopt;

  // Everything that can be wrong with the request is found before any case runs.
  const Shard shard = options.selection.share();
  std::optional<uint64_t> fresh_seed = choose_fresh_seed(options, old);
  std::list<Job> jobs = start_workers(options);
  const Worker& first = *jobs.front().worker;
  DeclaredCases declared = declared_cases(jobs.front(), options);
  Request request = request_of(options, first.loaded_kernels());
  std::erase_if(request.loaded,
                [&](const auto& k) { return std::ranges::count(first.declared(), k); });
  request.declared = declared.cases;
  Plan planned = announced_plan(request);
  leave_out_own_kernels(planned, declared);
  JournalContents start = share_out(jobs, planned, declared, options, fresh_seed);
  if (const std::optional<std::string> reason = old ? why_stale(*old, start) : std::nullopt) {
    std::cout << printable(fmt::format("Starting again, since {}\n", *reason));
    old.reset();
    fresh_seed = choose_fresh_seed(options, old);
    start = share_out(jobs, planned, declared, options, fresh_seed);
  }

  size_t total = 0;
  for (const Job& job : jobs) total += job.tasks.size();
  if (shard.count > 1)
    std::cout << fmt::format("Shard {}/{}: {}\n", shard.index, shard.count, counted(total, "case"));
  if (fresh_seed) std::cout << fmt::format("Fresh seed: {}\n", *fresh_seed);
  if (old) resume(jobs, start, *old);
  std::cout << std::flush;

  Journal journal(journal_file, start);
  reports::Terminal terminal(total, options.verbose);
  for (const Result& result : start.run.results) terminal.finished(result);
  auto progress = std::make_unique<reports::SearchProgress>();
  const SearchRequest search{options.search_seconds, options.search_cases,
                             options.search_seed.value_or(fresh_seed.value_or(start.run.seed)),
                             [&](const SearchRecord& record) {
                               progress->show(record);
                               return is_interrupted == 0;
                             }};
  run_jobs(jobs, options.jobs,
           {[&](const Job& job, const Task& task) { terminal.starting(task.c->id, job.device); },
            [&](const Job& job, Task& task, const Worker& worker) {
              task.result->rerun = rerun_line(options, task, job.device);
              journal.add(*task.result, worker.code());
              terminal.finished(*task.result);
            },
            [&] {
              if (search.is_wanted()) catch_one_interrupt();
            }},
           {planned.cases, shard, search});
  progress.reset();
  for (Job& job : jobs) {
    for (auto& [record, failure] : job.explored) {
      if (!failure) continue;
      failure->second.rerun = rerun_line(options, failure->first, record);
      terminal.finished(failure->second);
    }
  }

  const Run run = collect(jobs, std::move(start.run));
  const fs::path results_file = reports::write_files(run, options.out);
  if (total > 0 || !run.searches.empty()) terminal.summarise(run, results_file);
  const int status = reports::verdict_of(run).exit_status;
  return status == 0 && is_interrupted != 0 ? kInterruptedStatus : status;
}

}  // namespace guardbit::harness
