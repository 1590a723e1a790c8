#include "harness/cases/supports.h"

#include <fmt/format.h>
#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

#include "harness/base/paths.h"
#include "harness/cases/settings.h"

namespace guardbit::harness {
namespace {

constexpr int64_t kLargestSize = 1 << 24;

// Axes that nobody named share a name such as "x.0", and a search may vary each apart.
Names size_names(const Op& op) {
  Names names = op.dimensions;
  for (const Argument& argument : op.arguments) {
    for (size_t i = 0; i < argument.axes.size(); ++i) {
      const std::string own = fmt::format("{}.{}", argument.name, i);
      const bool is_unnamed = argument.axes[i] == "1" || matches_glob("*.[0-9]*", argument.axes[i]);
      if (is_unnamed && std::ranges::count(names, own) == 0) names.push_back(own);
    }
  }
  return names;
}

}  // namespace

Supports::SizeLimit::SizeLimit(const Node& node) {
  if (!node.json().is_object()) {
    for (const Node& item : node.items()) only.push_back(item.integer(0, kLargestSize));
    std::ranges::sort(only);
    return;
  }
  const Members m = node.members({"min", "max", "multiple_of", "power_of_two"});
  if (const Node* n = find(m, "min")) min = n->integer(0, kLargestSize);
  if (const Node* n = find(m, "max")) max = std::min(max, n->integer(1, int64_t{1} << 62));
  if (const Node* n = find(m, "multiple_of")) multiple_of = n->integer(1, kLargestSize);
  if (const Node* n = find(m, "power_of_two")) power_of_two = n->flag();
  if (at_least(1) > max || at_least(1) % multiple_of != 0)
    node.fail("no size is within these limits");
}

int64_t Supports::SizeLimit::at_least(int64_t size) const {
  if (!only.empty()) return size > only.back() ? size : *std::ranges::lower_bound(only, size);
  size = (std::max(size, min) + multiple_of - 1) / multiple_of * multiple_of;
  return power_of_two ? std::bit_ceil<uint64_t>(size) : size;
}

int64_t Supports::SizeLimit::largest() const {
  if (!only.empty()) return only.back();
  return power_of_two ? std::bit_floor<uint64_t>(max) : max / multiple_of * multiple_of;
}

Supports::Supports(const Node& limits, const Op& op) {
  Names keys{"contiguous", "layouts", "dtypes", "finite", "autocast"};
  const Names sizes = size_names(op);
  keys.insert(keys.end(), sizes.begin(), sizes.end());
  for (const Parameter& parameter : op.parameters) keys.push_back(parameter.name);

  Names dtypes;
  for (const DType dtype : op.dtypes) dtypes.push_back(name_of(dtype));

  for (const auto& [key, node] : limits.members(keys)) {
    if (key == "contiguous") {
      // As for PyTorch, a dense tensor is contiguous wherever it starts.
      if (node.flag() && layouts_.empty()) layouts_ = {"contiguous", "offset"};
    } else if (key == "finite") {
      finite_ = node.flag();
    } else if (key == "autocast") {
      autocast_ = node.flag();
    } else if (key == "layouts") {
      layouts_.clear();
      for (const Node& item : node.items()) layouts_.push_back(read_layout(item));
    } else if (key == "dtypes") {
      for (const Node& item : node.items()) dtypes_.push_back(item.choice("dtype", dtypes));
    } else if (std::ranges::count(sizes, key) > 0) {
      sizes_[key] = SizeLimit(node);
    } else {
      const Parameter& parameter = *std::ranges::find(op.parameters, key, &Parameter::name);
      for (const Node& item : node.items())
        arguments_[key].push_back(read_parameter(item, parameter));
    }
  }
  for (const Parameter& parameter : op.parameters) {
    if (!parameter.multiples || !arguments_.contains(parameter.name)) continue;
    for (const Json& format : arguments_.at(parameter.name)) {
      for (const auto& [dimension, multiple] : parameter.multiples(format))
        sizes_[dimension].multiple_of = std::lcm(sizes_[dimension].multiple_of, multiple);
    }
  }
}

int64_t Supports::nearest(const std::string& dimension, int64_t size) const {
  const auto limit = sizes_.find(dimension);
  if (limit == sizes_.end()) return size;
  return std::min(limit->second.at_least(size), limit->second.largest());
}

bool Supports::takes(const Case& c) const {
  const auto among = [](const Names& names, const std::string& name) {
    return names.empty() || std::ranges::count(names, name) > 0;
  };
  if (!c.is_generated()) return among(layouts_, c.layout);
  return among(layouts_, c.layout) && among(dtypes_, c.dtype) && !(finite_ && c.has_nan());
}

std::vector<Case> Supports::fit(std::vector<Case> cases) const {
  std::erase_if(cases, [&](const Case& c) { return !takes(c); });
  for (Case& c : cases) {
    if (!c.is_generated()) continue;
    for (auto& [dimension, size] : c.sizes) size = nearest(dimension, size);
    for (const Parameter& parameter : op_of(c).parameters) {
      const auto allowed = arguments_.find(parameter.name);
      const Json value = c.arguments.value(parameter.name, parameter.default_value);
      if (allowed != arguments_.end() && std::ranges::count(allowed->second, value) == 0)
        c.arguments[parameter.name] = allowed->second[0];
    }
  }
  return renamed(in_each_format(std::move(cases)));
}

std::vector<Case> Supports::in_each_format(std::vector<Case> cases) const {
  for (const auto& [name, allowed] : arguments_) {
    for (size_t i = 0, count = cases.size(); i < count; ++i) {
      const std::vector<Parameter>& parameters = op_of(cases[i]).parameters;
      if (!std::ranges::find(parameters, name, &Parameter::name)->multiples ||
          !is_bundled(cases[i]))
        continue;
      for (const Json& format : allowed)
        cases.emplace_back(Case(cases[i])).arguments[name] = format;
    }
  }
  return cases;
}

bool Supports::takes_half_the_rows(const Case& c) const {
  const Op& op = op_of(c);
  const std::string& axis = op.dimensions[0];
  const int64_t rows = c.given ? op.row_count(*c.given) : c.is_generated() ? c.sizes.at(axis) : 0;
  const int64_t half = rows - rows / 2;
  return nearest(axis, half) == half;
}

void Supports::limit_invariances(std::vector<Case>& cases) const {
  const auto has = [](const Case& c, const char* kind) {
    return std::ranges::count(c.invariant, kind, &Invariance::kind) > 0;
  };
  const auto any_has = [&](const char* kind) {
    return std::ranges::any_of(cases, [&](const Case& c) { return has(c, kind); });
  };
  if (!layouts_.empty() && any_has("layout"))
    throw UsageError("the invariance \"layout\" tries every layout, which these limits rule out");
  if (!any_has("batch")) return;
  for (Case& c : cases) {
    if (!takes_half_the_rows(c))
      std::erase_if(c.invariant, [](const Invariance& each) { return each.kind == "batch"; });
  }
  if (!any_has("batch"))
    throw UsageError("the invariance \"batch\" halves the rows, which these limits rule out");
}

std::vector<Case> renamed(std::vector<Case> cases) {
  std::set<std::string> ids;
  for (Case& c : cases) c.id = id_of(c);
  std::erase_if(cases, [&](const Case& c) { return !ids.insert(c.id).second; });
  return cases;
}

std::vector<Case> keep_dtypes(std::vector<Case> cases, const Names& dtypes) {
  std::set<std::string> wanted;
  for (const std::string& dtype : dtypes) wanted.insert(name_of(parse_dtype(dtype)));
  if (wanted.empty()) return cases;
  std::erase_if(cases, [&](const Case& c) { return !wanted.contains(c.dtype); });
  for (const std::string& dtype : wanted) {
    if (std::ranges::count(cases, dtype, &Case::dtype) == 0)
      throw UsageError("none of these cases is for " + dtype);
  }
  return cases;
}

std::vector<Case> for_user_kernel(std::vector<Case> cases, const std::string& kernel) {
  std::erase_if(cases, [](const Case& c) { return c.specific; });
  for (Case& c : cases) {
    c.kernel = kernel;
    c.substituted = c.is_user_kernel = true;
    c.contract = {};
    c.invariant.clear();
    c.train = false;
    c.expect.warnings = c.expect.notices = std::nullopt;
    c.expect.path.reset();
    c.expect.fail.reset();
    // A word such as "auto" means nothing to another kernel that has an option of that name.
    const Op& op = op_of(c);
    const Json options = c.options;
    for (const auto& [name, value] : options.items()) {
      if (value.is_string() && !op.meaningful_options.contains(name) && name != op.device_option)
        c.options.erase(name);
    }
  }
  return renamed(std::move(cases));
}

bool runs_pytorchs_kernel(const Case& c) {
  return !c.is_user_kernel && !c.own_op && op_of(c).kernel_is_pytorchs &&
         c.kernel == op_of(c).kernel && is_bundled(c);
}

bool is_bundled(const Case& c) {
  const std::filesystem::path folder = std::filesystem::weakly_canonical(c.file).parent_path();
  return folder == bundled("cases") || folder == bundled("ggml/cases");
}

}  // namespace guardbit::harness
