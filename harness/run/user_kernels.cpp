// Puts a user's kernels into the cases of a run.
#include <fmt/format.h>
#include <algorithm>
#include <regex>

#include "harness/base/paths.h"
#include "harness/cases/supports.h"
#include "harness/ops/op.h"
#include "harness/run/plan.h"
#include "harness/run/stored_baselines.h"

namespace guardbit::harness {
namespace {

// The loaded kernel that is to run each op's bundled cases.
std::map<std::string, std::string> kernels_by_op(const Request& request) {
  std::map<std::string, std::string> by_op;
  if (request.kernel) {
    const auto op =
        request.selection.op ? find_op(*request.selection.op).name : op_named_by(*request.kernel);
    if (op) return {{*op, *request.kernel}};
    if (!request.selection.filter)
      throw UsageError(fmt::format("say with --op what {} computes", *request.kernel));
    for (const std::string& name : op_names()) {
      if (!find_op(name).kernel.empty()) by_op[name] = *request.kernel;
    }
    return by_op;
  }
  for (const std::string& kernel : request.loaded) {
    const std::optional<std::string> op = op_named_by(kernel);
    if (request.selection.op && op != find_op(*request.selection.op).name) continue;
    // Many libraries have some "quantize", and these ops need a format besides.
    if (op && !request.selection.op && find_op(*op).kernel.empty()) continue;
    if (op && !by_op.emplace(*op, kernel).second) {
      throw UsageError(fmt::format("both {} and {} are named after {}; choose with --kernel",
                                   by_op[*op], kernel, *op));
    }
  }
  return by_op;
}

// A green run of other kernels than the loaded ones must not be taken for a verdict on those.
void refuse_unused(const Request& request) {
  if (!request.declared.empty()) return;
  throw UsageError(fmt::format(
      "no kernel of {} is named after an op or in a case; say which to verify with --op and "
      "--kernel",
      join(request.libraries)));
}

bool may_have_user_kernels(const Request& request) {
  return request.kernel ? is_among(*request.kernel, request.loaded) : !request.libraries.empty();
}

bool runs_any(const std::vector<Case>& cases, const Names& loaded) {
  std::set<std::string> kernels;
  for (const Case& c : cases) kernels.insert(c.kernel);
  return std::ranges::any_of(kernels, [&](const std::string& k) { return is_among(k, loaded); });
}

std::vector<Case> on_bundled_cases(const std::vector<Case>& cases, const Request& request) {
  std::vector<Case> bundled;
  for (const auto& [op, kernel] : kernels_by_op(request)) {
    std::vector<Case> of_op;
    std::ranges::copy_if(cases, std::back_inserter(of_op),
                         [&](const Case& c) { return c.op == op; });
    std::ranges::move(for_user_kernel(std::move(of_op), kernel), std::back_inserter(bundled));
  }
  return bundled;
}

// A case that names no kernel gets the loaded one that is named after its op.
void substitute(std::vector<Case>& cases, const Request& request) {
  const bool wanted = !request.kernel && !std::ranges::all_of(cases, &Case::names_kernel);
  const auto by_op = wanted ? kernels_by_op(request) : std::map<std::string, std::string>();
  for (Case& c : cases) {
    const bool takes_loaded = !c.names_kernel && by_op.contains(c.op);
    const std::string kernel = request.kernel.value_or(takes_loaded ? by_op.at(c.op) : c.kernel);
    c.substituted |= kernel != c.kernel;
    c.kernel = kernel;
  }
}

// The kernels that have baselines on these bundled cases, on any type of device.
std::set<std::string> with_baselines(const std::vector<Case>& bundled, const Request& request) {
  const std::filesystem::path root = request.baselines.value_or(default_user_baselines());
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
std::vector<Case> bundled_cases_beside(const std::vector<Case>& own, const Request& request) {
  std::vector<Case> bundled = on_bundled_cases(bundled_cases(), request);
  if (request.with_bundled) return bundled;
  const std::set<std::string> gated = with_baselines(bundled, request);
  std::set<std::string> named;
  for (const Case& c : own) named.insert(c.kernel);
  std::erase_if(bundled, [&](const Case& c) {
    const auto is_its_kernel = [&](const std::string& k) { return is_among(k, {c.kernel}); };
    return !gated.contains(c.kernel) && std::ranges::any_of(named, is_its_kernel);
  });
  for (Case& c : bundled) c.may_be_new = !gated.contains(c.kernel) && runs_any(own, request.loaded);
  return bundled;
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
    return other == kernel || lowercase(other) == name || lowercase(other).starts_with(name + ".");
  });
}

std::vector<Case> with_kernels(std::vector<Case> cases, const Request& request) {
  const bool has_user_kernels = may_have_user_kernels(request);
  if (has_user_kernels && !cases.empty() && std::ranges::all_of(cases, is_bundled)) {
    cases = on_bundled_cases(cases, request);
    if (cases.empty()) refuse_unused(request);
    return cases;
  }
  if (!has_user_kernels || request.cases || std::ranges::any_of(cases, is_bundled)) {
    substitute(cases, request);
    return cases;
  }
  const bool wants_bundled = request.with_bundled || (request.selection.paths.empty() &&
                                                      (!request.kernel || cases.empty()));
  const std::vector<Case> bundled =
      wants_bundled ? bundled_cases_beside(cases, request) : std::vector<Case>();
  substitute(cases, request);
  const std::set<std::string> taken = ids_of(cases);
  for (const Case& c : bundled) {
    if (taken.contains(c.id))
      throw UsageError(fmt::format("{} is the id of a bundled case too; rename yours", c.id));
    cases.push_back(c);
  }
  // A case that names one of PyTorch's ops may mean an implementation that a library put under it.
  if (!runs_any(cases, request.loaded) &&
      (request.with_bundled || !std::ranges::all_of(cases, &Case::names_kernel)))
    refuse_unused(request);
  return cases;
}

}  // namespace guardbit::harness
