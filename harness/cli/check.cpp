#include <format>
#include <iostream>

#include "harness/cli/commands.h"
#include "harness/inputs.h"
#include "harness/judge.h"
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

}  // namespace

int check_command(const CheckOptions& options) {
  const Op& op = find_op(options.op);
  ContractChanges contract = options.contract;
  if (contract.accumulator)
    contract.accumulator = pick("accumulator", *contract.accumulator, accumulator_names());
  const Inputs inputs =
      read_inputs(op, {{"*", {options.inputs, ""}}}, parse_settings(op, options.settings));

  Run run;
  Result& result = run.results.emplace_back(
      judge_outputs(op, inputs, inputs.scalars, contract, read_outputs(op, options.outputs)));
  result.kernel = options.outputs;
  if (options.out) write_run(run, *options.out / "results.json");
  std::cout << reports::describe(result);
  return exit_status(run.results, /*require_baseline=*/false);
}

}  // namespace guardbit::harness
