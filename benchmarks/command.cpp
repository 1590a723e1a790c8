#include "benchmarks/command.h"

#include <fmt/format.h>
#include <algorithm>
#include <iostream>
#include <list>

#include "benchmarks/race.h"
#include "benchmarks/report.h"
#include "benchmarks/workloads.h"
#include "harness/base/names.h"
#include "harness/probes/torch/kernel.h"
#include "harness/run/worker.h"

namespace guardbit::bench {
namespace {

using harness::Case;
using harness::UsageError;

// Adding a key keeps the version.
constexpr int kResultsVersion = 1;
// The reference takes about ten seconds over this many operations.
constexpr double kAffordableFlops = 64e9;
constexpr double kWidestUsefulSpread = 0.05;
constexpr double kLeastSeconds = 0.5;
constexpr double kLeastSecondsToAccept = 3;

// The case with as many of its rows as can be verified.
Case affordable(Case c) {
  const double flops = find_benchmark(c.op).flops(c.sizes);
  int64_t& rows = c.sizes.at(harness::find_op(c.op).dimensions[0]);
  if (flops > kAffordableFlops) rows = std::max<int64_t>(1, rows * (kAffordableFlops / flops));
  return c;
}

// One device's share of a run.
class DeviceRun {
 public:
  DeviceRun(const std::string& device, const BenchOptions& options)
      : device_(device),
        options_(options),
        worker_(harness::program_path(), device, options.run.libraries),
        machine_(device) {}

  const std::string& device() const { return device_; }
  Names loaded_kernels() const { return worker_.loaded_kernels(); }

  void open_gate(const std::filesystem::path& baselines) {
    gate_.emplace(baselines, machine_.info());
  }

  const Outcome& measure(const Case& c) {
    Outcome& outcome = outcomes_.emplace_back();
    outcome.id = c.id;
    outcome.op = c.op;
    outcome.kernel = c.kernel;
    outcome.device = device_;
    try {
      if (verify(c, outcome)) time(c, outcome);
    } catch (const std::exception& error) {
      outcome.status = Status::kError;
      outcome.findings.push_back({"usage", harness::message_of(error)});
    }
    return outcome;
  }

  void accept() {
    const int count = gate_->accept(outcomes_);
    std::cout << harness::printable(fmt::format(
        "Accepted {} into {}\n", harness::counted(count, "workload"), gate_->file().string()));
  }

  bool has_baselines() const { return !gate_->is_empty(); }

  Json description() const {
    Json all = machine_.info();
    all.update(machine_.measured());
    return all;
  }

 private:
  // In the worker, so that a kernel that crashes or hangs is found wrong like any other.
  bool verify(const Case& c, Outcome& outcome) {
    const Case smaller = affordable(c);
    const harness::Result result = worker_.run(smaller, harness::kDefaultSeed);
    outcome.findings = result.findings;
    outcome.notes = result.notes;
    outcome.options = result.behaviour.options;
    if (smaller.sizes != c.sizes) {
      const std::string& rows = harness::find_op(c.op).dimensions[0];
      outcome.notes.push_back(fmt::format("verified with {}={}; at {} only compared with its peers",
                                          rows, smaller.sizes.at(rows), c.sizes.at(rows)));
    }
    if (result.status == harness::Status::kPass) return true;
    outcome.status = result.status == harness::Status::kSkipped ? Status::kSkipped
                     : result.status == harness::Status::kWrong ? Status::kWrong
                                                                : Status::kError;
    return false;
  }

  void time(const Case& c, Outcome& outcome) {
    const Record* const stored = gate_->record(c.id);
    // As in `guardbit run`, a user's kernel is held to another kernel's baseline only when that is
    // asked.
    const bool anothers = c.is_user_kernel && !options_.run.baselines && stored != nullptr &&
                          stored->kernel != c.kernel;
    const RaceRules rules{.least_seconds = options_.accept ? kLeastSecondsToAccept : kLeastSeconds,
                          .most_seconds = options_.seconds,
                          .baseline = options_.accept || anothers ? nullptr : stored,
                          .makes_baseline = options_.accept,
                          .verified_in_full = affordable(c).sizes == c.sizes};
    race(c, machine_, rules, outcome);
    if (outcome.timing && !anothers) gate_->judge(outcome);
    if (outcome.timing && options_.accept &&
        outcome.timing->peers[0].ratio.spread.value_or(1) > kWidestUsefulSpread)
      outcome.notes.emplace_back("this ratio makes a weak gate; accept again on a quiet machine");
  }

  std::string device_;
  const BenchOptions& options_;
  harness::Worker worker_;
  Machine machine_;
  std::optional<Gate> gate_;
  std::vector<Outcome> outcomes_;
};

std::list<DeviceRun> open_devices(const BenchOptions& options) {
  for (const std::string& library : options.run.libraries) {
    if (harness::is_python_file(library)) {
      throw UsageError(fmt::format(
          "{}: bench cannot time a Python kernel; it loads shared libraries of dispatcher ops",
          library));
    }
  }
  std::list<DeviceRun> runs;
  for (const std::string& name : options.run.devices.empty() ? Names{"cpu"} : options.run.devices) {
    const std::string device = harness::canonical_device(name);
    if (device == "sim") throw UsageError("sim is simulated on the host, and has no speed to time");
    if (std::ranges::count(runs, device, &DeviceRun::device) == 0)
      runs.emplace_back(device, options);
  }
  for (const std::string& library : options.run.libraries) harness::load_library(library);
  return runs;
}

}  // namespace

int bench_command(const BenchOptions& options) {
  // A run that stops early must not leave an older run's results to be taken for its own.
  const std::filesystem::path results_file = options.run.out / "bench.json";
  if (!options.list) std::filesystem::remove(results_file);

  std::list<DeviceRun> runs = open_devices(options);
  const std::vector<Case> cases = select_workloads(options, runs.front().loaded_kernels());
  if (options.list) {
    for (const Case& c : cases) std::cout << harness::printable(c.id) << '\n';
    return 0;
  }
  const std::filesystem::path baselines =
      options.run.baselines.value_or(options.run.selection.default_baselines(cases));
  for (DeviceRun& run : runs) run.open_gate(baselines);

  std::vector<Outcome> outcomes;
  Json devices;
  int status = 0;
  for (DeviceRun& run : runs) {
    for (const Case& c : cases)
      std::cout << describe(outcomes.emplace_back(run.measure(c))) << '\n' << std::flush;
    // Those that came with guardbit are not the user's to add to.
    const bool is_gated = run.has_baselines() && !options.run.allow_new &&
                          !harness::holds_bundled_baselines(baselines);
    if (is_gated && exit_status({outcomes.end() - std::ssize(cases), outcomes.end()}, true) == 1)
      status = 1;
    devices[run.device()] = run.description();
    if (options.accept) run.accept();
  }
  const Json document{{"format_version", kResultsVersion},
                      {"baselines", baselines.string()},
                      {"devices", devices},
                      {"results", outcomes}};
  harness::write_atomically(results_file, harness::to_text(document, 1) + "\n");
  std::cout << harness::printable(
      fmt::format("{}. Results are in {}\n", summarise(outcomes), results_file.string()));

  if (!options.accept) return std::max(status, exit_status(outcomes, options.run.require_baseline));
  for (Outcome& outcome : outcomes) {
    if (outcome.timing) outcome.status = Status::kSame;
  }
  return exit_status(outcomes, /*require_baseline=*/false);
}

}  // namespace guardbit::bench
