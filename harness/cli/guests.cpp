// Puts a user's kernels into the cases of a run.
#include <algorithm>
#include <format>
#include <iostream>
#include <regex>

#include "harness/cli/commands.h"
#include "harness/node.h"
#include "harness/ops/op.h"
#include "harness/paths.h"
#include "harness/supports.h"
#include "reports/terminal.h"

namespace guardbit::harness {
namespace {

// The op that "mine::linear", "mine::fast.linear" or "linear" is named after, if any.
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

// The loaded kernel that is to run each op's bundled cases.
std::map<std::string, std::string> guests_of(const RunOptions& options, const Names& loaded) {
  std::map<std::string, std::string> guests;
  if (options.kernel) {
    const auto op =
        options.selection.op ? find_op(*options.selection.op).name : op_named_by(*options.kernel);
    if (op) return {{*op, *options.kernel}};
    if (!options.selection.filter)
      throw UsageError(std::format("say with --op what {} computes", *options.kernel));
    for (const std::string& name : op_names()) guests[name] = *options.kernel;
    return guests;
  }
  for (const std::string& kernel : loaded) {
    const std::optional<std::string> op = op_named_by(kernel);
    if (options.selection.op && op != find_op(*options.selection.op).name) continue;
    if (op && !guests.emplace(*op, kernel).second) {
      throw UsageError(std::format("both {} and {} are named after {}; choose with --kernel",
                                   guests[*op], kernel, *op));
    }
  }
  return guests;
}

// A green run of other kernels than the loaded ones must not be taken for a verdict on those.
void complain_of_unused(const RunOptions& options, bool is_error) {
  const std::string problem = std::format(
      "no kernel of {} is named after an op or in a case; say which to verify with --op and "
      "--kernel",
      join(options.libraries));
  if (is_error) throw UsageError(problem);
  std::cerr << "guardbit: " << problem << '\n';
}

bool may_have_guests(const RunOptions& options, const Names& loaded) {
  return options.kernel ? is_among(*options.kernel, loaded) : !loaded.empty();
}

bool runs_any(const std::vector<Case>& cases, const Names& loaded) {
  std::set<std::string> kernels;
  for (const Case& c : cases) kernels.insert(c.kernel);
  return std::ranges::any_of(kernels, [&](const std::string& k) { return is_among(k, loaded); });
}

std::vector<Case> host_guests(const std::vector<Case>& cases, const RunOptions& options,
                              const Names& loaded) {
  std::vector<Case> hosted;
  for (const auto& [op, kernel] : guests_of(options, loaded)) {
    std::vector<Case> of_op;
    std::ranges::copy_if(cases, std::back_inserter(of_op),
                         [&](const Case& c) { return c.op == op; });
    if (!options.kernel && !of_op.empty())
      std::cout << reports::printable(std::format("Verifying {} as {}\n", kernel, op));
    std::ranges::move(for_guest(std::move(of_op), kernel), std::back_inserter(hosted));
  }
  return hosted;
}

void substitute(std::vector<Case>& cases, const RunOptions& options) {
  for (Case& c : cases) {
    c.substituted = options.kernel && *options.kernel != c.kernel;
    c.kernel = options.kernel.value_or(c.kernel);
  }
}

std::vector<Case> with_kernels(std::vector<Case> cases, const RunOptions& options,
                               const Names& loaded) {
  const bool all_bundled = std::ranges::all_of(cases, is_bundled);
  if (may_have_guests(options, loaded) && all_bundled) {
    std::vector<Case> hosted = host_guests(cases, options, loaded);
    if (!hosted.empty()) return hosted;
  }
  substitute(cases, options);
  if (may_have_guests(options, loaded) && !runs_any(cases, loaded))
    complain_of_unused(options, all_bundled);
  return cases;
}

// A first case of the user's own must not take the bundled ones from a gate unnoticed.
std::vector<Case> with_guests_beside(std::vector<Case> own, const RunOptions& options,
                                     const Names& loaded) {
  substitute(own, options);
  if (!options.with_bundled && runs_any(own, loaded)) {
    if (!options.kernel && std::ranges::any_of(loaded, [](const std::string& kernel) {
          return op_named_by(kernel).has_value();
        }))
      std::cerr
          << "guardbit: only cases/ runs; --with-bundled also runs the kernels that are named "
             "after ops on the bundled cases\n";
    return own;
  }
  const std::set<std::string> taken = ids_of(own);
  for (Case& c : host_guests(load_cases({bundled("cases")}), options, loaded)) {
    if (taken.contains(c.id))
      throw UsageError(std::format("{} is the id of a bundled case too; rename yours", c.id));
    own.push_back(std::move(c));
  }
  if (!runs_any(own, loaded)) complain_of_unused(options, options.with_bundled);
  return own;
}

std::vector<Case> with_limits(std::vector<Case> cases, const RunOptions& options) {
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

}  // namespace

std::vector<Case> adapt_cases(std::vector<Case> cases, const RunOptions& options,
                              const Names& loaded) {
  if (cases.empty()) return cases;
  return with_limits(with_kernels(std::move(cases), options, loaded), options);
}

std::vector<Case> adapt_run_cases(std::vector<Case> cases, const RunOptions& options,
                                  const Names& loaded) {
  const bool wanted = options.with_bundled || options.selection.paths.empty();
  if (!wanted || !may_have_guests(options, loaded) || std::ranges::any_of(cases, is_bundled))
    return adapt_cases(std::move(cases), options, loaded);
  return with_limits(with_guests_beside(std::move(cases), options, loaded), options);
}

}  // namespace guardbit::harness
