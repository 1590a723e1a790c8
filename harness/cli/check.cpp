#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <iostream>

#include "harness/cases/inputs.h"
#include "harness/cases/node.h"
#include "harness/cli/commands.h"
#include "harness/verdict/contract.h"
#include "reports/headroom.h"
#include "reports/overview.h"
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
      throw UsageError(fmt::format("--set takes NAME=VALUE, not \"{}\"", setting));
    scalars[pick("setting of " + op.name, setting.substr(0, equals), valid)] =
        parse_scalar(setting.substr(equals + 1));
  }
  return scalars;
}

using Filter = std::function<bool(const std::string&)>;

// A source is a path, or NAME=PATH for a file of one tensor. A file whose only tensor has another
// name is taken for `lone`, if that is given.
Dump read_source(const std::string& source, const Filter& wanted, std::string lone) {
  const size_t equals = std::filesystem::exists(source) ? std::string::npos : source.find('=');
  const std::string path = source.substr(equals + 1);
  if (equals == std::string::npos) {
    Dump dump = read_dump(path, wanted);
    if (lone.empty() || !dump.tensors.empty() || dump.skipped.size() != 1) return dump;
  } else {
    lone = source.substr(0, equals);
  }
  Dump dump = read_dump(path);
  if (dump.tensors.size() != 1)
    throw UsageError(fmt::format("{}: a name is for a file of one tensor", source));
  auto only = dump.tensors.extract(dump.tensors.begin());
  only.key() = lone;
  dump.tensors.insert(std::move(only));
  return dump;
}

void add(Dump& all, Dump dump, const std::string& source) {
  for (auto& [name, tensor] : dump.tensors) {
    if (!all.tensors.emplace(name, std::move(tensor)).second)
      throw UsageError(fmt::format("{}: the tensor \"{}\" is given twice", source, name));
  }
  all.metadata.merge(dump.metadata);
  all.skipped.insert(all.skipped.end(), dump.skipped.begin(), dump.skipped.end());
}

bool is_output(const Op& op, const std::string& name) {
  return std::ranges::count(op.outputs, lowercase(name), &OutputSpec::name) > 0;
}

// Every source must hold a result that no other does, or it would pass without being judged.
Dump read_outputs(const Op& op, const Names& sources) {
  const Filter wanted = [&](const std::string& name) { return is_output(op, name); };
  Names names;
  for (const OutputSpec& output : op.outputs) names.push_back(output.name);
  Dump all;
  for (const std::string& source : sources) {
    Dump dump = read_source(source, wanted, names.size() == 1 ? names[0] : "");
    if (dump.tensors.empty() || !wanted(dump.tensors.begin()->first)) {
      throw UsageError(fmt::format("{} holds no result of {}, whose names are: {}", source, op.name,
                                   join(names)));
    }
    for (auto& [name, tensor] : dump.tensors) {
      if (all.tensors.emplace(lowercase(name), std::move(tensor)).second) continue;
      throw UsageError(
          fmt::format("{} holds a second \"{}\", which would not be judged; check each by itself",
                      source, name));
    }
    std::ranges::copy_if(dump.skipped, std::back_inserter(all.skipped),
                         [&](const std::string& name) { return !is_named_by(op, name); });
  }
  return all;
}

std::string some_of(const std::set<std::string>& names) {
  constexpr size_t kMostNamed = 8;
  const size_t shown = std::min(names.size(), kMostNamed);
  return join({names.begin(), std::next(names.begin(), shown)}) +
         (names.size() > shown ? fmt::format(" and {} more", names.size() - shown) : "");
}

// Programs with no 16-bit type widen their tensors to save them, which loses nothing.
void narrow(HostTensor& tensor, const std::string& name, DType working) {
  if (!is_floating(tensor.dtype) || tensor.dtype == working) return;
  tensor = tensor.map(working, [&](double x) {
    if (std::isnan(x) || format_of(working).round(x) == x) return x;
    throw UsageError(
        fmt::format("\"{}\" holds {:.9g}, which is no {} number", name, x, name_of(working)));
  });
}

// The inputs, the reference's named intermediates and the results.
std::string describe_headroom(const Inputs& inputs, const Oracle& oracle) {
  const Op& op = oracle.op();
  const auto noun = [&](bool by_row) { return by_row ? op.row_noun : "slice"; };
  reports::HeadroomTable table;
  for (const Argument& argument : op.arguments) {
    if (!inputs.tensors.contains(argument.name) || argument.kind > Kind::kAnyFloat) continue;
    const HostTensor& tensor = inputs.tensors.at(argument.name);
    table.add("input " + argument.name, tensor.shape, tensor.values(), noun(argument.per_row));
  }
  for (const reference::Intermediate& value : oracle.intermediates())
    table.add(value, noun(std::ssize(value.largest) == oracle.outputs()[0].dim(0)));
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    const reference::Array& output = oracle.outputs()[i];
    std::vector<double> values(output.size());
    std::ranges::transform(output.data, values.begin(), &reference::Tracked::value);
    if (is_floating(oracle.dtype(i)))
      table.add("output " + op.outputs[i].name, output.shape, values, noun(i == 0));
  }
  return table.text();
}

}  // namespace

int check_command(const CheckOptions& options) {
  const Op& op = find_op(options.op);
  Case c;
  c.op = op.name;
  c.name = "dump";
  c.kernel = join(options.outputs);

  Dump dump;
  for (const std::string& source : options.inputs)
    add(dump,
        read_source(source, [&](const auto& name) { return is_named_by(op, name); }, ""), source);
  Inputs inputs = inputs_in(op, dump);
  std::set<std::string> unused(dump.skipped.begin(), dump.skipped.end());
  Tensors outputs;
  if (!options.outputs.empty()) {
    const Dump results = read_outputs(op, options.outputs);
    outputs = outputs_in(op, results, c.kernel);
    unused.insert(results.skipped.begin(), results.skipped.end());
    for (const auto& [name, tensor] : dump.tensors) {
      if (is_output(op, name) && tensor.bytes != results.tensors.at(lowercase(name)).bytes)
        unused.insert(name + " of --inputs");
    }
  } else if (std::ranges::any_of(dump.tensors,
                                 [&](const auto& entry) { return is_output(op, entry.first); })) {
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
  const Json settings{{"contract", brief(options.contract)}};
  const auto adjust = [&](Case& each) { amend(each, Node(settings, "check")); };
  c = plan({.cases = std::vector{c}, .adjust = adjust}).cases.at(0);
  c.id = op.name;
  if (options.outputs.empty()) {
    const Json& scalars = c.given->scalars;
    const Oracle oracle(
        op, *c.given, scalars,
        contract_for(op.working_dtype(*c.given, scalars), c.contract, std::nullopt));
    std::cout << describe_headroom(*c.given, oracle) << '\n';
    if (outputs.empty()) {
      std::cout << "These are the reference's values. No kernel was judged; --outputs gives its "
                   "results.\n";
      if (unused.empty()) return 0;
      throw UsageError(
          fmt::format("nothing was judged, and {} has no tensor named {}; name a result \"{}\"",
                      op.name, some_of(unused), op.outputs[0].name));
    }
  }

  Runner runner([&](const Case& each) { return judge_outputs(each, outputs, std::nullopt); },
                {.out = options.out,
                 .time = std::make_shared<FollowUpTime>(options.shrink_seconds),
                 .origin = Origin::kNone},
                {});
  Run run;
  run.results.push_back(runner.run(c));
  runner.name_looser_contracts(run.results);
  require_something_judged(run.results);
  if (!unused.empty()) run.not_judged = {"the tensors " + some_of(unused)};
  if (options.out) write_run(run, *options.out / "results.json");
  std::cout << reports::describe(run.results[0]);
  for (const std::string& line : run.not_judged)
    std::cout << printable(fmt::format("Not judged: {}.\n", line));
  std::cout << printable(reports::judged_in_words(run)) << '\n';
  const reports::Verdict verdict = reports::verdict_of(run);
  if (verdict.exit_status != 0)
    std::cout << fmt::format("Exit status {}: {}.\n", verdict.exit_status, verdict.reason);
  return verdict.exit_status;
}

}  // namespace guardbit::harness
