#include "harness/run/plan.h"

#include <fmt/format.h>
#include <algorithm>

#include "harness/base/paths.h"
#include "harness/cases/node.h"
#include "harness/cases/supports.h"
#include "harness/cases/variations.h"
#include "harness/ops/op.h"

namespace guardbit::harness {
namespace {

std::vector<Case> load(const Request& request) {
  const Selection& selection = request.selection;
  std::vector<std::filesystem::path> paths = selection.paths;
  if (paths.empty()) paths = {default_cases()};
  if (request.is_for_ggml && (selection.paths.empty() || request.with_bundled))
    paths.push_back(bundled("ggml/cases"));
  std::vector<Case> cases = request.cases ? *request.cases : load_cases(paths);
  if (request.is_for_ggml) std::erase_if(cases, [](const Case& c) { return !c.runs_on(kGgml); });
  if (selection.op)
    std::erase_if(cases, [op = find_op(*selection.op).name](const Case& c) { return c.op != op; });
  return cases;
}

std::optional<Supports> apply_limits(const Request& request, Plan& planned) {
  std::vector<Case>& cases = planned.cases;
  if (cases.empty()) return std::nullopt;
  const Case first = cases[0];
  std::optional<Supports> supports;
  if (!request.limits.is_null()) {
    if (std::ranges::count(cases, first.op, &Case::op) != std::ssize(cases))
      throw UsageError("--supports is about one op; say which with --op");
    supports.emplace(Node(request.limits, "supports"), op_of(first));
    if (!first.given) cases = supports->fit(std::move(cases));
    if (cases.empty())
      throw UsageError(fmt::format("no case of {} is within these limits", first.op));
  }
  if (request.variation_seed) {
    Variation variation =
        vary(first, request.limits, request.selection.tier, *request.variation_seed);
    std::ranges::move(variation.cases, std::back_inserter(cases));
    planned.left_out = std::move(variation.left_out);
  }
  if (request.adjust) {
    std::ranges::for_each(cases, request.adjust);
    cases = renamed(std::move(cases));
  }
  // A kernel's limits move cases to other ids.
  if (supports) planned.existing = cases;
  return supports;
}

void require_kernel_and_formats(const Case& c) {
  if (c.kernel.empty() && !c.file.empty()) {
    throw UsageError(fmt::format("{}: {}: guardbit has no kernel for {}; name yours in \"kernel\"",
                                 c.file, c.place, c.op));
  }
  for (const Parameter& parameter : op_of(c).parameters) {
    if (!c.is_generated() || !parameter.is_required() || c.arguments.contains(parameter.name))
      continue;
    throw UsageError(fmt::format(
        R"(say which format the kernel takes for {}, with {} such as {{"{}": "mxfp4"}})", c.op,
        is_bundled(c) ? "supports" : "arguments", parameter.name));
  }
}

}  // namespace

Plan plan(const Request& request) {
  const bool nightly = request.selection.is_nightly();
  Plan planned{{}, request.declared, {}};
  if (!request.kernel || request.declared.empty())
    std::ranges::move(with_kernels(load(request), request), std::back_inserter(planned.existing));
  // The bundled cases of an op that has no kernel of ours are only for users' kernels.
  if (std::erase_if(planned.existing,
                    [](const Case& c) { return c.kernel.empty() && is_bundled(c); }) > 0 &&
      request.selection.op && planned.existing.empty()) {
    throw UsageError(
        fmt::format("guardbit has no kernel for {}; give yours with --load and --kernel",
                    *request.selection.op));
  }
  if (!planned.existing.empty()) planned.cases = keep_dtypes(planned.existing, request.dtypes);
  const std::optional<Supports> supports = apply_limits(request, planned);
  const std::set<std::string> chosen = request.selection.matching(ids_of(planned.cases));
  std::erase_if(planned.cases, [&](const Case& c) {
    return !chosen.contains(c.id) || (c.tier == "nightly" && !nightly) ||
           (request.device_kind && !c.runs_on(*request.device_kind));
  });
  std::ranges::for_each(planned.cases, require_kernel_and_formats);
  if (supports) supports->limit_invariances(planned.cases);
  return planned;
}

}  // namespace guardbit::harness
