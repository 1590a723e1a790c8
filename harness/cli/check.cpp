#include <algorithm>
#include <cmath>
#include <format>
#include <iostream>

#include "harness/cli/commands.h"
#include "harness/inputs.h"
#include "harness/judge.h"
#include "harness/node.h"
#include "reports/headroom.h"
#include "reports/terminal.h"

namespace guardbit::harness {
namespace {

Json parse_settings(const Op& op, const Names& settings) {
  Names valid;
  for (const Argument& argument : op.arguments) {
    if (!argument.is_tensor()) valid.push_back(argument.name);
  }
  for (const auto& [name, value] : op.meaningful_options.items()) valid.push_back(name);
  Json scalars = Json::object();
  for (const std::string& setting : settings) {
    const size_t equals = setting.find('=');
    if (equals == std::string::npos)
      throw UsageError(std::format("--set takes NAME=VALUE, not \"{}\"", setting));
    scalars[pick("setting of " + op.name, setting.substr(0, equals), valid)] =
        parse_scalar(setting.substr(equals + 1));
  }
  return scalars;
}

// Each source is a path, or NAME=PATH for a file of one tensor.
Dump read_dumps(const Names& sources) {
  Dump all;
  for (const std::string& source : sources) {
    const size_t equals = std::filesystem::exists(source) ? std::string::npos : source.find('=');
    Dump dump = read_dump(source.substr(equals + 1));
    if (equals != std::string::npos && dump.tensors.size() != 1)
      throw UsageError(std::format("{}: a name is for a file of one tensor", source));
    for (auto& [own, tensor] : dump.tensors) {
      const std::string name = equals == std::string::npos ? own : source.substr(0, equals);
      if (!all.tensors.emplace(name, std::move(tensor)).second)
        throw UsageError(std::format("{}: the tensor \"{}\" is given twice", source, name));
    }
    all.metadata.merge(dump.metadata);
  }
  return all;
}

// Programs with no 16-bit type widen their tensors to save them, which loses nothing.
void narrow(HostTensor& tensor, const std::string& name, DType working) {
  if (!is_floating(tensor.dtype) || tensor.dtype == working) return;
  tensor = tensor.map(working, [&](double x) {
    if (std::isnan(x) || format_of(working).round(x) == x) return x;
    throw UsageError(
        std::format("\"{}\" holds {:.9g}, which is no {} number", name, x, name_of(working)));
  });
}

}  // namespace

int check_command(const CheckOptions& options) {
  const Op& op = find_op(options.op);
  Case c;
  c.id = c.op = op.name;
  c.name = "dump";
  c.kernel = join(options.outputs);
  const Json settings{{"contract", brief(options.contract)}};
  amend(c, Node(settings, "check"));

  const Dump dump = read_dumps(options.inputs);
  Inputs inputs = inputs_in(op, dump);
  Tensors outputs;
  if (!options.outputs.empty()) {
    outputs = outputs_in(op, read_dumps(options.outputs), c.kernel);
  } else if (std::ranges::any_of(dump.tensors, [&](const auto& entry) {
               return lowercase(entry.first) == op.outputs[0].name;
             })) {
    outputs = outputs_in(op, dump, c.kernel = join(options.inputs));
  }
  if (options.dtype) {
    const DType working = parse_dtype(*options.dtype);
    for (auto& [name, tensor] : inputs.tensors) {
      if (op.argument(name).kind == Kind::kWorking) narrow(tensor, name, working);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!op.outputs[i].dtype) narrow(outputs[i], op.outputs[i].name, working);
    }
  }
  c.given = std::make_shared<Inputs>(
      complete(op, std::move(inputs), parse_settings(op, options.settings)));
  if (options.outputs.empty()) {
    const Json& scalars = c.given->scalars;
    const Oracle oracle(
        op, *c.given, scalars,
        contract_for(op.working_dtype(*c.given, scalars), c.contract, std::nullopt));
    std::cout << reports::describe_headroom(*c.given, oracle) << '\n';
    if (outputs.empty()) {
      std::cout << "These are the reference's values. No kernel was judged; --outputs gives its "
                   "results.\n";
      return 0;
    }
  }

  Runner runner([&](const Case& each) { return judge_outputs(each, outputs, std::nullopt); },
                {.out = options.out, .origin = Origin::kNone}, {});
  Run run;
  run.results.push_back(runner.run(c));
  runner.name_looser_contracts(run.results);
  if (options.out) write_run(run, *options.out / "results.json");
  std::cout << reports::describe(run.results[0]);
  return exit_status(run.results, /*require_baseline=*/false);
}

}  // namespace guardbit::harness
