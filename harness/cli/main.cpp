#include <CLI/CLI.hpp>

#include <unistd.h>

#include <cstring>
#include <iostream>
#include <span>

#include "harness/cli/commands.h"
#include "harness/probes/libtorch.h"
#include "harness/run/worker.h"

namespace guardbit::harness {
namespace {

constexpr int kUsageStatus = 2;
constexpr int kMaxJobs = 256;
constexpr const char* kLoadHelp = "A shared library or a Python file with kernels; repeatable";

// Commands that are programs of their own, with what they do.
const std::map<std::string, std::string> kPrograms{
    {"audit", "Run planted faults and sound kernels, and show which check catches what"},
    {"bench", "Time kernels beside their peers, and compare the ratios with baselines"},
    {"diagnose", "Find the call that spoils the output of a script or a model"}};

// Each use of the flag takes one value, so that a case file may follow it.
void add_repeatable(CLI::App& app, const std::string& flag, Names& values,
                    const std::string& help) {
  app.add_option(flag, values, help)->allow_extra_args(false);
}

// CLI11 would read 010 as octal.
std::string decimal(std::string text) {
  if (text.empty() || text.find_first_not_of("0123456789") != std::string::npos)
    throw CLI::ValidationError("expected a whole number, got " + text);
  return text.erase(0, std::min(text.find_first_not_of('0'), text.size() - 1));
}

template <typename Seconds>
void add_shrink_time(CLI::App& app, Seconds& seconds) {
  app.add_option("--shrink-seconds", seconds,
                 "Time for failures' causes, shrinking and looser contracts together (default 30)")
      ->check(CLI::NonNegativeNumber);
}

void add_filters(CLI::App& app, Selection& selection) {
  app.add_option("--op", selection.op, "Only this op's cases");
  app.add_option("--filter", selection.filter, "Only ids that match this glob, or hold this text");
}

void add_selection(CLI::App& app, Selection& selection) {
  app.add_option("cases", selection.paths, "Case files or folders (default: cases/)");
  add_filters(app, selection);
  app.add_option("--tier", selection.tier, "quick (default), or nightly, which includes quick");
  app.add_option("--shard", selection.shard,
                 "I/N: part I of N, counting from 1 (default: a Slurm array task's place)");
}

// Those that `run` and `task` share.
void add_run_options(CLI::App& app, RunOptions& options) {
  add_repeatable(app, "--device", options.devices,
                 "cpu (default), sim, cuda[:N], mps or ggml:NAME; repeatable");
  app.add_option("--seed", options.seed, "Seed of the generated inputs (default 0)")
      ->transform(decimal);
  app.add_option("-j,--jobs", options.jobs, "Workers at once, one a GPU (default 1)")
      ->transform(decimal)
      ->check(CLI::Range(1, kMaxJobs));
  app.add_flag("--resume", options.resume, "Keep what the last run in --out finished, if it holds");
  app.add_option("--commit", options.commit, "The commit to record (default: git's, or CI's)")
      ->envname("GUARDBIT_COMMIT");
  app.add_option("--max-memory", options.max_memory, "Host memory that a worker may take, in GiB")
      ->check(CLI::PositiveNumber);
  app.add_option("--contract", options.contract,
                 R"(Changes to the contract, such as '{"tf32": true}')");
  add_shrink_time(app, options.shrink_seconds);
  app.add_option("--search", options.search_seconds,
                 "Then search for other inputs that fail, for this many seconds on each worker")
      ->check(CLI::PositiveNumber);
  app.add_option("--search-cases", options.search_cases,
                 "Search, and stop after this many cases of each kernel on each worker")
      ->transform(decimal)
      ->check(CLI::PositiveNumber);
  app.add_option("--search-seed", options.search_seed,
                 "Seed of the search (default: the fresh seed, if there is one, or --seed)")
      ->transform(decimal);
  app.add_option("--baselines", options.baselines, "Folder of baselines (default: baselines/)");
  app.add_flag("--require-baseline", options.require_baseline,
               "Fail cases that have no baseline, even on a type of device that has none");
  app.add_flag("--allow-new", options.allow_new,
               "Pass cases that have no baseline, even where other cases have one")
      ->excludes("--require-baseline");
  app.add_option("--out", options.out,
                 "Folder for results.json, the reports and bundles (default: reports/latest)");
  app.add_flag("-v,--verbose", options.verbose, "Show every case");
}

void add_run(CLI::App& parent, RunOptions& options) {
  CLI::App& app = *parent.add_subcommand("run", "Verify kernels, and compare them with baselines");
  add_selection(app, options.selection);
  app.add_option("--kernel", options.kernel,
                 "Run this dispatcher op or loaded function in place of each case's own");
  app.add_option("--fresh-seed", options.fresh_seed,
                 "Also run under this seed (default: a random one, for nightly with no --seed)")
      ->transform(decimal);
  add_repeatable(app, "--load", options.libraries, kLoadHelp);
  app.add_flag("--with-bundled", options.with_bundled,
               "Run loaded kernels on the bundled cases as well as your own");
  add_repeatable(app, "--dtype", options.dtypes, "Only cases of this working dtype; repeatable");
  app.add_option("--supports", options.supports,
                 R"(The kernel's limits, such as '{"K": {"multiple_of": 64}}')");
  add_run_options(app, options);
}

void add_task(CLI::App& parent, RunOptions& options) {
  CLI::App& app = *parent.add_subcommand("task", "Verify the answer to a benchmark's task");
  options.cases.emplace();
  app.add_option("file", options.task, "A KernelBench task, or a FlashInfer-Bench definition")
      ->required()
      ->check(CLI::ExistingFile);
  app.add_option("answer", options.libraries.emplace_back(), "A .py file with ModelNew, or run")
      ->required()
      ->check(
          [](const std::string& file) { return is_python_file(file) ? "" : "it is no .py file"; });
  app.add_option("--reduce", options.reduce, "Cut the task's sizes to this many elements a tensor")
      ->check(CLI::PositiveNumber);
  app.add_option("--filter", options.selection.filter, "Only ids that match this glob, or hold it");
  add_run_options(app, options);
}

void add_report(CLI::App& parent, ReportOptions& options) {
  CLI::App& app =
      *parent.add_subcommand("report", "Merge shards and devices, and write the reports");
  app.add_option("runs", options.inputs, "Runs' folders or archives, or folders of those")
      ->required();
  add_repeatable(app, "--expect-device", options.expected_devices,
                 "Fail unless a case ran on this kind or type of device; a glob; repeatable");
  app.add_flag("--require-baseline", options.require_baseline, "Fail cases that have no baseline");
  app.add_option("--out", options.out,
                 "Folder for results.json, the reports and bundles (default: reports/latest)");
  app.add_flag("-v,--verbose", options.verbose, "Show every case");
}

void add_accept(CLI::App& parent, AcceptOptions& options) {
  CLI::App& app = *parent.add_subcommand("accept", "Make a run's results the baselines");
  app.add_option("results,--out", options.results,
                 "A run's folder, results.json or archive (default: reports/latest)");
  add_filters(app, options.selection);
  app.add_option("--baselines", options.baselines, "Folder of baselines (default: the run's)");
  app.add_flag("--prune", options.prune, "Also remove baselines whose case no longer exists");
  app.add_option("--cases", options.selection.paths,
                 "For --prune: cases that exist besides those in cases/ and in the run");
  app.add_flag("--dry-run", options.dry_run, "Show what would change, and write nothing");
}

void add_check(CLI::App& parent, CheckOptions& options) {
  CLI::App& app = *parent.add_subcommand("check", "Judge tensors that any program dumped");
  app.add_option("op", options.op, "The op; `guardbit list --ops` shows them")->required();
  add_repeatable(app, "--inputs", options.inputs,
                 "The arguments: safetensors, [NAME=]FILE.npy or a folder of .npy; repeatable");
  app.get_option("--inputs")->required();
  add_repeatable(app, "--outputs", options.outputs,
                 "The results, likewise; without them, show each intermediate's range");
  app.add_option("--dtype", options.dtype,
                 "The working dtype, if the dump holds its tensors as wider ones");
  add_repeatable(app, "--may-round", options.contract.may_round,
                 "A further place where the kernel may round; repeatable");
  add_repeatable(app, "--set", options.settings,
                 "NAME=VALUE: a scalar argument or option; repeatable");
  app.add_option("--accumulator", options.contract.accumulator,
                 "What added up the sums: volta, ampere, hopper, or a 16-bit dtype");
  app.add_option("--promote-every", options.contract.promote_every,
                 "The terms after which a tensor core's sum moves to float32");
  app.add_flag("--tf32", options.contract.tf32, "Allow float32 products to run as tf32");
  add_shrink_time(app, options.shrink_seconds);
  app.add_option("--out", options.out,
                 "Folder for results.json and a bundle (default: none is written)");
}

void add_repro(CLI::App& parent, ReproOptions& options) {
  CLI::App& app = *parent.add_subcommand("repro", "Run a failure's bundle again");
  app.add_option("bundle", options.bundle, "A file that a failure left in OUT/repro/")->required();
  app.add_option("--kernel", options.kernel, "Run this kernel in place of the bundle's");
  app.add_option("--device", options.device, "Default: the bundle's, or cpu if that is absent");
  add_repeatable(app, "--load", options.libraries, kLoadHelp);
  app.add_option("--shrink", options.shrunk,
                 "Shrink the failure, and write its bundle to this file");
  add_shrink_time(app, options.shrink_seconds);
  app.add_option("--add-case", options.case_folder, "Make it a permanent case in this folder");
  app.add_option("--report", options.report_folder,
                 "Write a Markdown report, and a stand-alone script or C program, to this folder");
  app.add_option("--out", options.out, "Folder for results.json (default: none is written)");
  app.add_flag("--bisect", options.bisect,
               "For `git bisect run`: exit 125 if it cannot be run as it was");
}

void add_compare(CLI::App& parent, CompareOptions& options) {
  CLI::App& app = *parent.add_subcommand("compare", "Show how two runs differ");
  app.add_option("first", options.before, "A run's folder, results.json or archive")->required();
  app.add_option("second", options.after, "Another, or the same with --devices")->required();
  app.add_option("--devices", options.device_types, "The device type to take from each run")
      ->expected(2)
      ->allow_extra_args(false);
  app.add_flag("--markdown", options.markdown, "Print Markdown");
  app.add_flag("-v,--verbose", options.verbose, "List every difference");
}

[[noreturn]] void become_program(const std::string& name, std::span<char*> arguments) {
  Names start{library_folder() / ("guardbit-" + name)};
  if (name == "diagnose") start = {python_program(), "-m", "guardbit._diagnosis.command"};
  // The others link LibTorch.
  const std::optional<std::string>& problem = libtorch_fit().problem;
  if (name != "diagnose" && problem) throw UsageError(*problem);
  std::vector<char*> words;
  for (std::string& word : start) words.push_back(word.data());
  words.insert(words.end(), arguments.begin(), arguments.end());
  words.push_back(nullptr);
  execvp(words[0], words.data());
  throw UsageError("cannot start " + start[0] + ": " + std::strerror(errno));
}

int dispatch(int argc, char** argv) {
  if (argc > 1 && kPrograms.contains(argv[1])) become_program(argv[1], {argv + 2, argv + argc});
  CLI::App app("Verifies ML kernels against float64, with derived error bounds.", "guardbit");
  app.set_version_flag("--version", "guardbit " GUARDBIT_VERSION);
  app.footer(
      "Exit status: 0 all held; 1 a check failed or a baseline changed; 2 could not run as asked, "
      "or could not tell.");
  app.require_subcommand(0, 1);

  RunOptions run;
  ReportOptions report;
  AcceptOptions accept;
  CheckOptions check;
  ReproOptions repro;
  CompareOptions compare;
  RunOptions task;
  add_run(app, run);
  add_task(app, task);
  add_report(app, report);
  add_accept(app, accept);
  add_check(app, check);
  add_repro(app, repro);
  add_compare(app, compare);
  for (const auto& [name, help] : kPrograms) app.add_subcommand(name, help);

  RunOptions listed;
  bool list_ops = false;
  CLI::App* const listing = app.add_subcommand("list", "Show the ids of the selected cases");
  add_selection(*listing, listed.selection);
  add_repeatable(*listing, "--device", listed.devices, "With ggml:NAME, show ggml's cases or ops");
  listing->add_flag("--ops", list_ops, "Show the ops, and what a case may set for each");
  app.add_subcommand("doctor", "Show devices, versions and precision switches");

  std::string device;
  Names libraries;
  CLI::App* const worker = app.add_subcommand("worker")->group("");
  worker->add_option("--device", device);
  add_repeatable(*worker, "--load", libraries, "");

  ModelRequest model;
  CLI::App* const nodes = app.add_subcommand("judge-nodes")->group("");
  nodes->add_option("--model", model.file);
  nodes->add_option("--device", model.device);
  nodes->add_option("--prompt", model.prompt);
  nodes->add_option("--new-tokens", model.new_tokens);
  nodes->add_option("--out", model.out);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageStatus;
  }
  if (app.got_subcommand("run")) return run_command(run);
  if (app.got_subcommand("task")) return run_command(task);
  if (app.got_subcommand("report")) return report_command(report);
  if (app.got_subcommand("accept")) return accept_command(accept);
  if (app.got_subcommand("check")) return check_command(check);
  if (app.got_subcommand("repro")) return repro_command(repro);
  if (app.got_subcommand("compare")) return compare_command(compare);
  if (app.got_subcommand("list")) return list_command(listed, list_ops);
  if (app.got_subcommand("doctor")) return doctor_command();
  if (app.got_subcommand("judge-nodes")) return judge_nodes_command(model);
  if (app.got_subcommand("worker")) return serve(device, libraries);
  std::cerr << app.help();
  return kUsageStatus;
}

}  // namespace
}  // namespace guardbit::harness

int main(int argc, char** argv) {
  try {
    return guardbit::harness::dispatch(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "guardbit: " << guardbit::harness::printable(guardbit::harness::message_of(error))
              << '\n';
    return guardbit::harness::kUsageStatus;
  }
}
