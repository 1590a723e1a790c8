// `guardbit audit`: the proof that the checks catch faults and pass sound kernels.
#include <CLI/CLI.hpp>

#include <atomic>
#include <cstdlib>
#include <future>
#include <iostream>
#include <thread>

#include "audit/table.h"
#include "harness/base/names.h"
#include "harness/base/paths.h"
#include "harness/ops/op.h"
#include "harness/probes/libtorch.h"
#include "harness/probes/torch/kernel.h"

namespace guardbit::audit {
namespace {

using namespace harness;

constexpr int kUsageStatus = 2;

struct Choice {
  std::string op;
  std::string filter;
  std::string only;
  Names faults;
  Names sound;
  Names causes;
};

std::vector<AuditedKernel> own_audited(const Choice& choice) {
  if (choice.op.empty()) throw UsageError("say with --op what the kernels compute");
  const std::string op = find_op(choice.op).name;
  std::vector<AuditedKernel> audited;
  for (const std::string& kernel : choice.sound) audited.push_back({op, kernel, kernel});
  for (const std::string& kernel : choice.faults)
    audited.push_back({op, kernel, kernel, "zoo::plain", choice.causes});
  return audited;
}

// The Python subject has neither the production kernels nor the model that `activations` takes.
bool needs_libtorch(const AuditedKernel& tested) {
  return tested.kernel.starts_with("faults::") ||
         std::ranges::count(find_op(tested.op).arguments, Kind::kObject, &Argument::kind) > 0;
}

std::vector<AuditedKernel> select(const Choice& choice, const Settings& settings) {
  const bool own = !choice.faults.empty() || !choice.sound.empty();
  std::vector<AuditedKernel> audited = own ? own_audited(choice) : catalogue();
  const std::string op = choice.op.empty() ? "" : find_op(choice.op).name;
  const bool is_pattern = choice.filter.find_first_of("*?[") != std::string::npos;
  const std::string pattern = lowercase(is_pattern ? choice.filter : "*" + choice.filter + "*");
  std::erase_if(audited, [&](const AuditedKernel& s) {
    return (!op.empty() && s.op != op) || !matches_glob(pattern, lowercase(s.op + "/" + s.name)) ||
           choice.only == (s.is_sound() ? "faults" : "sound") ||
           (settings.python_subject && needs_libtorch(s));
  });
  if (audited.empty()) throw UsageError("none of the audit's kernels is selected");
  std::ranges::stable_sort(audited, {}, &AuditedKernel::op);
  return audited;
}

// Each job takes an op at a time, since an op's faults share the results of their control.
std::vector<Outcome> audit_all(const std::vector<AuditedKernel>& audited, const Settings& settings,
                               int jobs, const Table& table) {
  std::vector<std::promise<Outcome>> promises(audited.size());
  std::vector<std::future<Outcome>> futures;
  futures.reserve(promises.size());
  for (std::promise<Outcome>& promise : promises) futures.push_back(promise.get_future());
  std::map<std::string, std::atomic_flag> taken;
  for (const AuditedKernel& tested : audited) taken[tested.op].clear();

  std::atomic<bool> is_stopped = false;
  const auto work = [&] {
    std::optional<Auditor> auditor;
    bool mine = false;
    for (size_t i = 0; i < audited.size() && !is_stopped; ++i) {
      if (i == 0 || audited[i].op != audited[i - 1].op)
        mine = !taken.at(audited[i].op).test_and_set();
      if (!mine) continue;
      try {
        if (!auditor) auditor.emplace(settings);
        promises[i].set_value(auditor->audit(audited[i]));
      } catch (...) {
        promises[i].set_exception(std::current_exception());
      }
    }
  };
  std::vector<std::future<void>> threads(jobs);
  for (std::future<void>& thread : threads) thread = std::async(std::launch::async, work);
  const std::shared_ptr<void> stop_first(nullptr, [&](void*) { is_stopped = true; });
  std::vector<Outcome> outcomes;
  for (std::future<Outcome>& future : futures)
    std::cout << table.line(outcomes.emplace_back(future.get())) << std::flush;
  return outcomes;
}

int run_audit(const Choice& choice, Settings settings, int jobs, bool markdown) {
  const std::vector<AuditedKernel> audited = select(choice, settings);
  settings.libraries.push_back(library_folder() / GUARDBIT_AUDIT_KERNELS);
  // The cases are too small for a worker to gain from threads.
  setenv("OMP_NUM_THREADS", "1", /*overwrite=*/0);
  if (settings.python_subject) {
    harness::libtorch_fit().problem = "the audit asked for the Python subject";
    setenv("GUARDBIT_WITHOUT_LIBTORCH", harness::libtorch_fit().problem->c_str(), /*overwrite=*/1);
  }
  const Table table(settings, markdown);
  std::cout << table.heading();
  const std::vector<Outcome> outcomes = audit_all(audited, settings, jobs, table);
  std::cout << '\n' << table.totals(outcomes) << std::flush;

  const Names failures = complaints(outcomes);
  for (const std::string& failure : failures)
    std::cerr << "FAIL  " << harness::printable(failure) << '\n';
  return failures.empty() ? 0 : 1;
}

int parse_and_run(int argc, char** argv) {
  CLI::App app("Runs planted faults and sound kernels, and shows which check catches what.",
               "guardbit audit");
  app.footer(
      "Exit status: 0 all held; 1 a fault survived, a sound kernel was rejected, a cause was wrong "
      "or under 80% were right; 2 could not run as asked.");
  Choice choice;
  Settings settings;
  int jobs = 1;
  bool markdown = false;
  app.add_option("--op", choice.op, "Only this op's kernels");
  app.add_option("--filter", choice.filter, "Only kernels whose OP/NAME matches or contains this");
  app.add_option("--only", choice.only, "Only the faults, or only the sound kernels")
      ->transform(CLI::IsMember({"faults", "sound"}, CLI::ignore_case));
  app.add_option("--seed", settings.first_seed, "The first seed")->check(CLI::NonNegativeNumber);
  app.add_option("--seeds", settings.seeds, "How many seeds")->check(CLI::Range(1, 1000));
  app.add_option("--jobs", jobs, "How many ops to audit at once")->check(CLI::Range(1, 64));
  app.add_flag("!--no-rules", settings.rules, "Leave out the common rules");
  app.add_flag("!--no-causes", settings.causes, "Leave out the causes");
  app.add_flag("--python-subject", settings.python_subject,
               "Call the kernels as beside another torch, and those for sim on cpu");
  app.add_flag("--markdown", markdown, "Print Markdown");
  app.add_option("--load", settings.libraries, "A shared library of kernels");
  app.add_option("--sound", choice.sound, "In place of the audit's own, a kernel that must pass");
  auto* fault = app.add_option("--fault", choice.faults,
                               "In place of the audit's own, a kernel that must fail");
  app.add_option("--cause", choice.causes, "A kind of cause that is true of it")->needs(fault);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageStatus;
  }
  return run_audit(choice, settings, jobs, markdown);
}

}  // namespace
}  // namespace guardbit::audit

int main(int argc, char** argv) {
  try {
    return guardbit::audit::parse_and_run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "guardbit: " << guardbit::harness::printable(guardbit::harness::message_of(error))
              << '\n';
    return guardbit::audit::kUsageStatus;
  }
}
