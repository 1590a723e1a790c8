#include "harness/probes/ggml/backend_contract.h"

#include <algorithm>

#include "harness/cases/node.h"
#include "harness/cases/settings.h"
#include "harness/ops/ggml/types.h"
#include "reference/ggml/ops.h"

namespace guardbit::harness {
namespace {

constexpr int kContractVersion = 1;

Names ggml_op_names() {
  Names names = op_names();
  std::erase_if(names, [](const std::string& name) { return find_op(name).device_kind != kGgml; });
  return names;
}

Names condition_names(const Op& op) {
  Names names{"rows", "dtype", "feature", "description"};
  for (const Argument& argument : op.arguments) {
    if (argument.kind == Kind::kText || argument.kind == Kind::kFlag)
      names.push_back(argument.name);
    names.insert(names.end(), argument.axes.begin(), argument.axes.end());
  }
  return names;
}

}  // namespace

BackendContract::BackendContract(const std::filesystem::path& file, const ggml::Device& device) {
  const Json document = read_json(file);
  const Node root(document, file.string());
  if (document.contains("format_version")) require_format_version(document, kContractVersion, file);
  const Members m = root.members({"format_version", "about", "rules"});
  require(root, m, "format_version");
  if (const Node rules = require(root, m, "rules"); rules.json() != Json::array()) {
    for (const Node& rule : rules.items()) add_rules(rule, device);
  }
}

BackendContract::Condition BackendContract::read_condition(const std::string& name,
                                                           const Node& node, const Op& op) {
  Condition condition{name == "rows" ? op.dimensions[0] : name};
  if (name == "dtype") {
    for (const Node& item : node.items())
      condition.among.emplace_back(item.choice("dtype", {"float32", "float16"}));
    return condition;
  }
  if (std::ranges::count(op.arguments, name, &Argument::name) == 0) {
    const Members m = node.members({"min", "max", "not_multiple_of"});
    if (const Node* n = find(m, "not_multiple_of"))
      condition.not_multiple_of = n->integer(2, HostTensor::kMaxElements);
    if (const Node* n = find(m, "min")) condition.min = n->integer(0, HostTensor::kMaxElements);
    if (const Node* n = find(m, "max")) condition.max = n->integer(0, HostTensor::kMaxElements);
    return condition;
  }
  const auto parameter = std::ranges::find(op.parameters, name, &Parameter::name);
  for (const Node& item : node.items())
    condition.among.push_back(parameter == op.parameters.end() ? Json(item.flag())
                                                               : read_parameter(item, *parameter));
  return condition;
}

void BackendContract::add_rules(const Node& node, const ggml::Device& device) {
  const Members m = node.members(
      {"ops", "when", "may_round", "known_overflow", "known_unwritten", "known_abort", "source"});
  for (const Node& name : require(node, m, "ops").items()) {
    const Op& op = find_op(name.choice("op", ggml_op_names()));
    Rule rule{op.name, {}, {}};
    bool is_for_device = true;
    for (const auto& [key, value] :
         m.contains("when") ? m.at("when").members(condition_names(op)) : Members()) {
      if (key == "feature") {
        is_for_device &=
            std::ranges::count(device.features, lowercase(value.text()), lowercase) > 0;
      } else if (key == "description") {
        is_for_device &= matches_glob(lowercase(value.text()), lowercase(device.description));
      } else {
        rule.conditions.push_back(read_condition(key, value, op));
      }
    }
    if (const Node* points = find(m, "may_round")) {
      for (const Node& point : points->items())
        rule.terms.may_round.push_back(
            point.choice("rounding point of " + op.name, op.rounding_points));
    }
    if (const Node* known = find(m, "known_overflow")) {
      const Members parts = known->members({"of", "reason"});
      const Names steps{"x", "gate", reference::ggml::kLargestSum,
                        reference::ggml::kUnnormalisedSum};
      rule.terms.known_overflows = {{require(*known, parts, "of").choice("intermediate", steps),
                                     require(*known, parts, "reason").text()}};
    }
    if (const Node* known = find(m, "known_abort")) {
      const Members parts = known->members({"says", "reason"});
      rule.terms.known_abort = {require(*known, parts, "says").text(),
                                require(*known, parts, "reason").text()};
    }
    if (const Node* known = find(m, "known_unwritten")) rule.terms.known_unwritten = known->text();
    if (is_for_device) rules_.push_back(std::move(rule));
  }
}

DeviceTerms BackendContract::terms(const Op& op, const Inputs& inputs) const {
  const Sizes sizes = op.axis_sizes(inputs);
  const auto holds = [&](const Condition& condition) {
    if (!condition.among.empty()) {
      const Json value = condition.name == "dtype"
                             ? Json(name_of(op.working_dtype(inputs, Json::object())))
                             : inputs.scalars.at(condition.name);
      return std::ranges::count(condition.among,
                                value.is_string() ? Json(lowercase(plain(value))) : value) > 0;
    }
    const auto size = sizes.find(condition.name);
    return size != sizes.end() && size->second >= condition.min && size->second <= condition.max &&
           (!condition.not_multiple_of || size->second % *condition.not_multiple_of != 0);
  };
  DeviceTerms all;
  for (const Rule& rule : rules_) {
    if (rule.op != op.name || !std::ranges::all_of(rule.conditions, holds)) continue;
    std::ranges::copy(rule.terms.may_round, std::back_inserter(all.may_round));
    std::ranges::copy(rule.terms.known_overflows, std::back_inserter(all.known_overflows));
    if (rule.terms.known_unwritten) all.known_unwritten = rule.terms.known_unwritten;
    if (rule.terms.known_abort) all.known_abort = rule.terms.known_abort;
  }
  return all;
}

}  // namespace guardbit::harness
