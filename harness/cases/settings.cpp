#include "harness/cases/settings.h"

#include <fmt/format.h>
#include <algorithm>

#include "harness/ops/argument_layout.h"
#include "harness/results/result.h"

namespace guardbit::harness {
namespace {

constexpr int64_t kMaxCount = 1'000'000;

void read_contract(const Node& node, const Op& op, ContractChanges& contract) {
  const Members m =
      node.members({"accumulator", "tf32", "deterministic", "may_round", "promote_every"});
  if (const Node* n = find(m, "accumulator")) {
    contract.accumulator = n->choice("accumulator", accumulator_names());
  }
  if (const Node* n = find(m, "promote_every")) contract.promote_every = n->integer(0, kMaxCount);
  if (const Node* n = find(m, "tf32")) contract.tf32 = n->flag();
  if (const Node* n = find(m, "deterministic")) contract.deterministic = n->flag();
  if (const Node* n = find(m, "may_round"); n != nullptr && n->json() != Json::array()) {
    Names points = op.rounding_points;
    std::ranges::copy(reference::kGpuPoints, std::back_inserter(points));
    for (const Node& item : n->items()) {
      const std::string point = item.choice("rounding point of " + op.name, points);
      if (std::ranges::count(contract.may_round, point) == 0) contract.may_round.push_back(point);
    }
  }
}

void read_expected(const Node& node, Expected& expect) {
  const Members m = node.members(
      {"warnings", "notices", "transfers", "syncs", "path", "engaged", "only_nan", "fail"});

  if (const Node* n = find(m, "warnings")) expect.warnings = n->integer(0, kMaxCount);
  if (const Node* n = find(m, "notices")) expect.notices = n->integer(0, kMaxCount);
  if (const Node* n = find(m, "transfers"))
    expect.syncs = expect.transfers = n->integer(0, kMaxCount);
  if (const Node* n = find(m, "syncs")) expect.syncs = n->integer(0, kMaxCount);
  if (const Node* n = find(m, "path")) expect.path = n->text();
  if (const Node* n = find(m, "engaged")) expect.engaged = n->flag();
  if (const Node* n = find(m, "only_nan")) expect.only_nan = n->flag();
  if (const Node* n = find(m, "fail")) {
    const Members fail = n->members({"check", "reason"});
    expect.fail = {require(*n, fail, "check").choice("check", kChecks),
                   require(*n, fail, "reason").text()};
  }
}

Invariance read_invariance(const Node& node, const Op& op) {
  if (!node.json().is_object()) {
    const std::string kind = node.choice("invariance", {"threads", "layout", "batch", "graph"});
    if (kind == "batch" && std::ranges::none_of(op.arguments, &Argument::per_row)) {
      node.fail(fmt::format("the rows of {} are not independent", op.name));
    }
    return {kind, {}};
  }
  const Members m = node.members({"options", "kernel"});
  if (m.size() != 1) node.fail(R"(expected either "options" or "kernel")");
  if (const Node* kernel = find(m, "kernel")) return {"kernel", kernel->text()};
  Json options = Json::object();
  for (const auto& [name, value] : m.at("options").members()) options[name] = value.json();
  return {"options", options};
}

}  // namespace

Names accumulator_names() {
  Names names{"float32", "bfloat16", "float16", "int32"};
  for (const auto& core : reference::kTensorCores) names.emplace_back(core.name);
  return names;
}

std::string read_layout(const Node& node) {
  Names layouts = kLayouts;
  std::ranges::copy(special_layouts(), std::back_inserter(layouts));
  return node.choice("layout", layouts);
}

Json read_parameter(const Node& node, const Parameter& parameter) {
  if (!parameter.choices.empty()) return node.choice(parameter.name, parameter.choices);
  if (parameter.default_value.is_boolean()) return node.flag();
  if (parameter.default_value.is_number_float()) return node.number();
  if (parameter.default_value.is_number()) return node.integer(0, HostTensor::kMaxElements);
  try {
    if (parameter.multiples) parameter.multiples(node.text());
  } catch (const UsageError& error) {
    if (node.json().is_string()) node.fail(error.what());
  }
  return node.text();
}

void read_settings(const Members& m, Case& c) {
  const Op& op = op_of(c);
  if (const Node* n = find(m, "contract")) read_contract(*n, op, c.contract);
  if (const Node* n = find(m, "mode")) c.mode = n->choice("mode", kModes);
  if (const Node* n = find(m, "calls")) c.calls = n->integer(1, kMaxCount);
  if (const Node* n = find(m, "train")) c.train = n->flag();
  if (const Node* n = find(m, "timeout")) c.timeout = n->integer(1, kMaxCount);
  if (const Node* n = find(m, "expect")) read_expected(*n, c.expect);
  if (const Node* n = find(m, "invariant")) {
    for (const Node& item : n->items()) c.invariant.push_back(read_invariance(item, op));
  }
}

void amend(Case& c, const Node& settings) {
  const Members m = settings.members({"layouts", "options", "contract", "expect", "invariant",
                                      "mode", "calls", "train", "timeout"});
  read_settings(m, c);
  if (const Node* n = find(m, "layouts")) {
    c.layout = read_layout(*n);
  }
  if (const Node* n = find(m, "options")) {
    for (const auto& [name, value] : n->members()) c.options[name] = value.json();
  }
}

Json brief(const ContractChanges& contract) { return without_defaults(contract); }

Json settings_of(const Case& c) {
  Json settings{{"layouts", c.layout},
                {"options", c.options},
                {"contract", brief(c.contract)},
                {"expect", without_defaults(c.expect)},
                {"calls", c.calls},
                {"train", c.train},
                {"timeout", std::ceil(c.timeout)}};
  if (!c.mode.empty()) settings["mode"] = c.mode;
  if (c.expect.transfers > 0) settings["expect"]["syncs"] = c.expect.syncs;
  for (const auto& [kind, value] : c.invariant) {
    settings["invariant"].push_back(value.is_null() ? Json(kind) : Json{{kind, value}});
  }
  return settings;
}

}  // namespace guardbit::harness
