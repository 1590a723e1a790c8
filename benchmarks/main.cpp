#include <CLI/CLI.hpp>

#include <iostream>

#include "benchmarks/command.h"
#include "harness/base/names.h"
#include "harness/probes/torch/kernel.h"

namespace guardbit::bench {
namespace {

constexpr int kUsageStatus = 2;

void add_options(CLI::App& app, BenchOptions& options) {
  harness::RunOptions& run = options.run;
  const auto add_repeatable = [&](const char* flag, harness::Names& values, const char* help) {
    app.add_option(flag, values, std::string(help) + "; repeatable")->allow_extra_args(false);
  };
  app.add_option("--op", run.selection.op, "Only this op's workloads");
  app.add_option("--filter", run.selection.filter,
                 "Only ids that match this glob, or hold this text");
  app.add_option("--tier", run.selection.tier,
                 "quick (default), or nightly, which adds the sizes of real models");
  add_repeatable("--device", run.devices, "cpu (default), cuda[:N] or mps");
  add_repeatable("--load", run.libraries, "A shared library with kernels");
  app.add_option("--kernel", run.kernel, "Time this dispatcher op in place of the op's own");
  add_repeatable("--size", options.sizes, "Sizes in place of the op's workloads: M=1,N=64,K=64");
  app.add_option("--dtype", options.dtype, "The working dtype, in place of each workload's");
  add_repeatable("--set", options.settings,
                 "NAME=VALUE: an option of the kernel, or a setting of the op's inputs");
  app.add_option("--contract", run.contract,
                 R"(Changes to the contract, such as '{"tf32": true}')");
  app.add_option("--seconds", options.seconds,
                 "How long to sample a workload whose verdict stays open (default 20)");
  app.add_option("--baselines", run.baselines, "Folder of baselines (default: baselines/)");
  app.add_flag("--require-baseline", run.require_baseline,
               "Fail workloads that have no baseline, even on a type of device that has none");
  app.add_flag("--allow-new", run.allow_new,
               "Pass workloads that have no baseline for their options")
      ->excludes("--require-baseline");
  app.add_flag("--accept", options.accept, "Make this run's figures the baselines");
  app.add_option("--out", run.out, "Folder for bench.json (default: reports/latest)");
  app.add_flag("--list", options.list, "Show the ids of the selected workloads, and time nothing");
}

int parse_and_run(int argc, char** argv) {
  CLI::App app("Times kernels beside their peers, and compares the ratios with baselines.",
               "guardbit bench");
  app.footer(
      "Exit status: 0 all held; 1 a kernel is wrong, slower or takes more memory; 2 could not run "
      "as asked.");
  BenchOptions options;
  add_options(app, options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageStatus;
  }
  if (const bool in_range = options.seconds > 0 && options.seconds <= 3600; !in_range)
    throw harness::UsageError("--seconds must be more than 0 and at most 3600");
  return bench_command(options);
}

}  // namespace
}  // namespace guardbit::bench

int main(int argc, char** argv) {
  try {
    return guardbit::bench::parse_and_run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "guardbit: " << guardbit::harness::printable(guardbit::harness::message_of(error))
              << '\n';
    return guardbit::bench::kUsageStatus;
  }
}
