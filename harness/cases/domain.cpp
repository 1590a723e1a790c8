#include "harness/cases/domain.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "harness/cases/inputs.h"
#include "harness/cases/node.h"
#include "harness/ops/traced/generate.h"
#include "harness/ops/traced/op.h"
#include "harness/results/result.h"

namespace guardbit::harness {
namespace {

void add_distinct(Names& names, const std::string& name) {
  if (std::ranges::count(names, name) == 0) names.push_back(name);
}

// What a listed case expects at its own sizes says nothing of others.
Case as_template(Case c, const std::vector<Case>& all, bool infers) {
  std::erase_if(c.invariant, [&](const Invariance& invariance) {
    return !c.file.empty() && !c.own_op && std::ranges::any_of(all, [&](const Case& other) {
      return std::ranges::count(other.invariant, invariance.kind, &Invariance::kind) == 0;
    });
  });
  c.expect.path.reset();
  c.expect.notices.reset();
  c.expect.engaged = false;
  c.layout = "contiguous";
  c.calls = CaseSettings().calls;
  c.draw = Draw{.infers = infers};
  return c;
}

void add_traced(const Case& example, const std::vector<Case>& cases, bool infers, Domain& domain) {
  static_cast<Variables&>(domain) = tracer_of(op_of(example)).code.describe_domain(infers);
  Case c = as_template(example, cases, infers);
  c.own_op = op_for_draws(example, infers);
  c.given = nullptr;
  c.sizes = tracer_of(op_of(c)).signature.sizes;
  for (auto& [name, size] : c.sizes) size = domain.supports.nearest(name, size);
  domain.templates = {c};
  // The listed cases have those that suit the graph.
  for (const Case& each : cases) {
    if (each.is_generated() && !each.expect.only_nan) add_distinct(domain.families, each.family);
  }
}

void add_catalogued(const std::vector<Case>& cases, bool infers, Domain& domain) {
  const Op& op = op_of(cases[0]);
  const bool any_generated = std::ranges::any_of(cases, &Case::is_generated);
  std::set<Json> seen;
  std::ranges::copy_if(cases, std::back_inserter(domain.known_failures),
                       [](const Case& c) { return c.expect.fail.has_value(); });
  for (const Case& c : cases) {
    // Options under which the kernel is known to fail would do so again and again.
    const bool is_lossy = !c.options.empty() &&
                          std::ranges::count(domain.known_failures, c.options, &Case::options) > 0;
    if (is_lossy || c.expect.fail || c.expect.only_nan || c.is_generated() != any_generated)
      continue;
    if (seen.insert(Json::array({c.dtype, c.arguments, c.options, c.contract, c.train})).second)
      domain.templates.push_back(as_template(c, cases, infers));
  }
  if (domain.templates.empty()) return;
  for (const Case& c : any_generated ? domain.templates : std::vector<Case>()) {
    for (const auto& [name, multiple] : size_multiples(c))
      domain.steps[name] = std::gcd(domain.steps[name], multiple);
  }
  // Someone who wrote cases may have chosen their sizes for a reason.
  domain.sizes_are_declared =
      std::ranges::any_of(cases, [](const Case& c) { return !c.file.empty() && is_bundled(c); });
  if (any_generated) domain.families = op.families;
  if (domain.supports.takes_only_finite())
    std::erase_if(domain.families, [](const auto& name) { return name.starts_with("nonfinite"); });
  const auto is_number = [](const Argument& argument) {
    return argument.kind == Kind::kNumber && !argument.is_fixed;
  };
  const Json scalars = std::ranges::any_of(op.arguments, is_number)
                           ? make_inputs(domain.templates[0], kDefaultSeed).scalars
                           : Json();
  for (const Argument& argument : op.arguments) {
    domain.has_indices |= argument.indexes.has_value();
    if (is_number(argument) && !domain.supports.limits_setting(argument.name))
      domain.scalars.push_back({argument.name, scalars.at(argument.name).get<double>()});
  }
}

}  // namespace

std::vector<std::vector<Case>> by_kernel(const std::vector<Case>& cases) {
  std::map<Names, size_t> places;
  std::vector<std::vector<Case>> groups;
  for (const Case& c : cases) {
    const auto [place, fresh] = places.emplace(kernel_key(c), groups.size());
    if (fresh) groups.emplace_back();
    groups[place->second].push_back(c);
  }
  return groups;
}

Domain domain_of(const std::vector<Case>& cases, const Json& supports, bool infers) {
  Domain domain;
  domain.supports = Supports(Node(supports, "supports"), op_of(cases[0]));
  const auto example =
      std::ranges::find_if(cases, [](const Case& c) { return c.given != nullptr; });
  if (!cases[0].own_op) {
    add_catalogued(cases, infers, domain);
  } else if (example != cases.end() && !example->expect.fail &&
             tracer_of(op_of(*example)).code.describe_domain) {
    add_traced(*example, cases, infers, domain);
  }
  add_distinct(domain.families, "normal");
  for (const Case& c : cases) add_distinct(domain.layouts, c.layout);
  return domain;
}

std::shared_ptr<const Op> op_for_draws(const Case& example, bool infers) {
  const UserCode& code = tracer_of(op_of(example)).code;
  return with_generator(*traced_op(code.describe_domain(infers).at("signature"), code),
                        example.given);
}

}  // namespace guardbit::harness
