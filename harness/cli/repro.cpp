#include <fmt/format.h>
#include <algorithm>
#include <iostream>

#include "harness/cases/node.h"
#include "harness/cli/commands.h"
#include "harness/probes/libtorch.h"
#include "harness/run/repro/export.h"
#include "harness/run/repro/replay.h"
#include "harness/run/repro/shrink.h"
#include "harness/run/worker.h"
#include "reports/overview.h"
#include "reports/terminal.h"

namespace guardbit::harness {
namespace {

// What tells `git bisect run` that a commit cannot be tested.
constexpr int kBisectSkip = 125;

void start_worker(std::optional<Worker>& worker, RunSettings& here, const ReproOptions& options) {
  here.device =
      canonical_device(options.device.value_or(here.device.empty() ? "cpu" : here.device));
  try {
    worker.emplace(program_path(), here.device, options.libraries);
  } catch (const UsageError& error) {
    if (options.device || options.bisect || here.device == "cpu" || is_ggml_device(here.device))
      throw;
    std::cout << printable(fmt::format("Running on cpu, since {}.\n", error.what()));
    worker.emplace(program_path(), here.device = "cpu", options.libraries);
  }
  here.info = worker->device();
}

// A function's name is "module.function" in a bundle, and "function" in a loaded file.
std::string kernel_to_run(const Bundle& bundle, const ReproOptions& options, const Names& loaded) {
  if (options.kernel) return *options.kernel;
  const std::string& own = bundle.failure.c.kernel;
  if (bundle.settings.origin == Origin::kNamed) return own;
  const std::string function = own.substr(own.rfind('.') + 1);
  if (std::ranges::count(loaded, function) > 0) return function;
  throw UsageError("say with --kernel which kernel to run");
}

// A bundle only names the libraries that were loaded: opening it must not run code.
void require_built_in(const Bundle& bundle) {
  const Case& c = bundle.failure.c;
  if (libtorch_fit().problem) return;  // The worker says what it lacks.
  try {
    open_subject("cpu")->select(c);
  } catch (const UsageError&) {
    const Names& libraries = bundle.settings.libraries;
    throw UsageError(fmt::format(
        "the kernel {} came from {}: give that with --load, or another kernel with --kernel",
        c.kernel, libraries.empty() ? "a library" : join(libraries)));
  }
}

// Runs the kernel, and leaves in `bundle` the smaller failure if one was asked for.
Replay run_kernel(Bundle& bundle, const ReproOptions& options) {
  if (!options.kernel && options.libraries.empty() && !op_of(bundle.failure.c).device_kind)
    require_built_in(bundle);
  std::optional<Worker> worker;
  RunSettings here = bundle.settings;
  here.origin = Origin::kNamed;
  here.libraries = options.libraries;
  start_worker(worker, here, options);
  const Invoker invoke = [&](const Case& c) { return worker->run(c, kDefaultSeed); };
  Replay outcome =
      replay(bundle, kernel_to_run(bundle, options, worker->loaded_kernels()), invoke, here);
  if (options.shrunk && outcome.now.result.status == Status::kWrong) {
    const Supports supports(Node(here.supports, "supports"), op_of(outcome.now.c));
    bundle = {
        shrink(outcome.now.c, outcome.now, kDefaultSeed, supports, invoke, options.shrink_seconds),
        here};
    write_bundle(bundle, *options.shrunk);
    outcome.text += printable(fmt::format("Wrote {}, shrunk {}\n", options.shrunk->string(),
                                          join(bundle.failure.result.shrunk, "; ")));
  }
  return outcome;
}

int reproduce(const ReproOptions& options) {
  Bundle bundle = read_bundle(options.bundle);
  const bool has_kernel =
      options.kernel || !options.libraries.empty() || bundle.settings.origin == Origin::kNamed;
  if (!has_kernel && (options.bisect || options.shrunk || options.device))
    throw UsageError(
        "this bundle names no kernel that can be found: give one with --kernel, and --load");
  const Replay outcome = has_kernel ? run_kernel(bundle, options) : replay_stored(bundle);
  std::cout << outcome.text;

  if (options.out)
    write_run({bundle.settings.seed, {}, {outcome.now.result}, ""}, *options.out / "results.json");
  Names written;
  if (options.case_folder)
    written.push_back(
        write_case(bundle, has_kernel ? &outcome.now.result : nullptr, *options.case_folder));
  if (options.report_folder)
    std::ranges::copy(write_report(bundle, *options.report_folder), std::back_inserter(written));
  if (!written.empty()) std::cout << printable(fmt::format("Wrote {}\n", join(written, " and ")));
  return reports::verdict_of({bundle.settings.seed, {}, {outcome.now.result}, ""}).exit_status;
}

}  // namespace

int repro_command(const ReproOptions& options) {
  try {
    return reproduce(options);
  } catch (const std::exception& error) {
    if (!options.bisect) throw;
    std::cerr << "guardbit: " << printable(message_of(error)) << '\n';
    return kBisectSkip;
  }
}

}  // namespace guardbit::harness
