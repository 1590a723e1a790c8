// Puts a user's kernels into the cases of a run.
#include <algorithm>
#include <format>
#include <iostream>
#include <regex>

#include "harness/base/paths.h"
#include "harness/cases/node.h"
#include "harness/cases/supports.h"
#include "harness/cli/commands.h"
#include "harness/ops/op.h"
#include "harness/run/stored_baselines.h"
#include "reports/terminal.h"

namespace guardbit::harness {
namespace {

// The loaded kernel that is to run each op's bundled cases.
std::map<std::string, std::string> kernels_by_op(const RunOptions& options, const Names& loaded) {
  std::map<std::string, std::string> by_op;
  if (options.kernel) {
    const auto op =
        options.selection.op ? find_op(*options.selection.op).name : op_named_by(*options.kernel);
    if (op) return {{*op, *options.kernel}};
    if (!options.selection.filter)
      throw UsageError(std::format("say with --op what {} computes", *options.kernel));
    for (const std::string& name : op_names()) by_op[name] = *options.kernel;
    return by_op;
  }
  for (const std::string& kernel : loaded) {
    const std::optional<std::string> op = op_named_by(kernel);
    if (options.selection.op && op != find_op(*options.selection.op).name) continue;
    if (op && !by_op.emplace(*op, kernel).second) {
      throw UsageError(std::format("both {} and {} are named after {}; choose with --kernel",
                                   by_op[*op], kernel, *op));
    }
  }
  return by_op;
}

// A green run of other kernels than the loaded ones must not be taken for a verdict on those.
[[noreturn]] void refuse_unused(const RunOptions& options) {
  throw UsageError(std::format(
      "no kernel of {} is named after an op or in a case; say which to verify with --op and "
      "--kernel",
      join(options.libraries)));
}

bool may_have_user_kernels(const RunOptions& options, const Names& loaded) {
  return options.kernel ? is_among(*options.kernel, loaded) : !options.libraries.empty();
}

bool runs_any(const std::vector<Case>& cases, const Names& loaded) {
  std::set<std::string> kernels;
  for (const Case& c : cases) kernels.insert(c.kernel);
  return std::ranges::any_of(kernels, [&](const std::string& k) { return is_among(k, loaded); });
}

std::vector<Case> on_bundled_cases(const std::vector<Case>& cases, const RunOptions& options,
                                   const Names& loaded) {
  std::vector<Case> bundled;
  for (const auto& [op, kernel] : kernels_by_op(options, loaded)) {
    std::vector<Case> of_op;
    std::ranges::copy_if(cases, std::back_inserter(of_op),
                         [&](const Case& c) { return c.op == op; });
    std::ranges::move(for_user_kernel(std::move(of_op), kernel), std::back_inserter(bundled));
  }
  return bundled;
}

// A case that names no kernel gets the loaded one that is named after its op.
void substitute(std::vector<Case>& cases, const RunOptions& options, const Names& loaded) {
  const bool wanted = !options.kernel && !std::ranges::all_of(cases, &Case::names_kernel);
  const auto by_op = wanted ? kernels_by_op(options, loaded) : std::map<std::string, std::string>();
  for (Case& c : cases) {
    const bool takes_loaded = !c.names_kernel && by_op.contains(c.op);
    const std::string kernel = options.kernel.value_or(takes_loaded ? by_op.at(c.op) : c.kernel);
    c.substituted = kernel != c.kernel;
    c.kernel = kernel;
  }
}

// The kernels that have baselines on these bundled cases, on any type of device.
std::set<std::string> with_baselines(const std::vector<Case>& bundled, const RunOptions& options) {
  const std::filesystem::path root = options.baselines.value_or(default_user_baselines());
  std::set<std::string> kernels;
  if (!is_directory(root)) return kernels;
  std::set<std::pair<std::string, std::string>> entries;
  for (const Case& c : bundled) entries.emplace(entry_of(c.id), c.kernel);
  for (const std::filesystem::path& folder : std::filesystem::directory_iterator(root)) {
    for (const auto& [id, baseline] : read_all_baselines(root, folder.filename())) {
      if (entries.contains({entry_of(id), baseline.kernel})) kernels.insert(baseline.kernel);
    }
  }
  return kernels;
}

// A kernel that the user's cases name keeps the bundled ones only on request, or if it has been
// gated by them: a first case of one's own must not take them away.
std::vector<Case> bundled_cases_beside(const std::vector<Case>& own, const RunOptions& options,
                                       const Names& loaded) {
  std::vector<Case> bundled = on_bundled_cases(bundled_cases(), options, loaded);
  if (options.with_bundled) return bundled;
  const std::set<std::string> gated = with_baselines(bundled, options);
  std::set<std::string> named;
  for (const Case& c : own) named.insert(c.kernel);
  std::erase_if(bundled, [&](const Case& c) {
    const auto is_its_kernel = [&](const std::string& k) { return is_among(k, {c.kernel}); };
    return !gated.contains(c.kernel) && std::ranges::any_of(named, is_its_kernel);
  });
  for (Case& c : bundled) c.may_be_new = !gated.contains(c.kernel) && runs_any(own, loaded);
  return bundled;
}

void announce(const std::vector<Case>& cases, const RunOptions& options) {
  std::set<std::pair<std::string, std::string>> said;
  for (const Case& c : cases) {
    if (c.substituted && !options.kernel && said.emplace(c.kernel, c.op).second)
      std::cout << reports::printable(std::format("Verifying {} as {}\n", c.kernel, c.op));
  }
}

}  // namespace

std::optional<std::string> op_named_by(const std::string& kernel) {
  const std::string last = kernel.substr(kernel.find_last_of(":.") + 1);
  return std::ranges::count(op_names(), last) > 0 ? std::optional(last) : std::nullopt;
}

bool is_among(const std::string& kernel, const Names& loaded) {
  const std::string name =
      lowercase(std::regex_replace(kernel, std::regex(R"(^torch\.ops\.(\w+)\.)"), "$1::"));
  return std::ranges::any_of(loaded, [&](const std::string& other) {
    return lowercase(other) == name || lowercase(other).starts_with(name + ".");
  });
}

std::vector<Case> with_kernels(std::vector<Case> cases, const RunOptions& options,
                               const Names& loaded) {
  if (cases.empty()) return cases;
  if (may_have_user_kernels(options, loaded) && std::ranges::all_of(cases, is_bundled)) {
    cases = on_bundled_cases(cases, options, loaded);
    if (cases.empty()) refuse_unused(options);
  } else {
    substitute(cases, options, loaded);
  }
  announce(cases, options);
  return cases;
}

std::vector<Case> with_run_kernels(std::vector<Case> cases, const RunOptions& options,
                                   const Names& loaded) {
  if (!may_have_user_kernels(options, loaded) || std::ranges::any_of(cases, is_bundled))
    return with_kernels(std::move(cases), options, loaded);
  const bool wants_bundled = options.with_bundled || (options.selection.paths.empty() &&
                                                      (!options.kernel || cases.empty()));
  const std::vector<Case> bundled =
      wants_bundled ? bundled_cases_beside(cases, options, loaded) : std::vector<Case>();
  substitute(cases, options, loaded);
  const std::set<std::string> taken = ids_of(cases);
  for (const Case& c : bundled) {
    if (taken.contains(c.id))
      throw UsageError(std::format("{} is the id of a bundled case too; rename yours", c.id));
    cases.push_back(c);
  }
  // A case that names one of PyTorch's ops may mean an implementation that a library put under it.
  if (!runs_any(cases, loaded) &&
      (options.with_bundled || !std::ranges::all_of(cases, &Case::names_kernel)))
    refuse_unused(options);
  announce(cases, options);
  return cases;
}

std::vector<Case> with_limits(std::vector<Case> cases, const RunOptions& options) {
  if (cases.empty()) return cases;
  cases = keep_dtypes(std::move(cases), options.dtypes);
  if (options.contract) {
    const Json settings{{"contract", parse_json(*options.contract, "--contract")}};
    for (Case& c : cases) amend(c, Node(settings, "--contract"));
  }
  if (!options.supports || cases.empty()) return cases;
  if (std::ranges::count(cases, cases[0].op, &Case::op) != std::ssize(cases))
    throw UsageError("--supports is about one op; say which with --op");
  const Json limits = parse_json(*options.supports, "--supports");
  const Supports supports(Node(limits, "--supports"), op_of(cases[0]));
  cases = supports.fit(std::move(cases));
  supports.limit_invariances(cases);
  return cases;
}

}  // namespace guardbit::harness
