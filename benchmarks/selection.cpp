#include <fmt/format.h>
#include <sstream>

#include "benchmarks/command.h"
#include "benchmarks/workloads.h"
#include "harness/base/paths.h"
#include "harness/cases/inputs.h"
#include "harness/cases/node.h"
#include "harness/cases/settings.h"

namespace guardbit::bench {
namespace {

using harness::Case;
using harness::Node;
using harness::Op;
using harness::UsageError;

std::pair<std::string, Json> parse_setting(const std::string& flag, const std::string& text) {
  const size_t sign = text.find('=');
  if (sign == std::string::npos)
    throw UsageError(fmt::format("{} takes NAME=VALUE, not \"{}\"", flag, text));
  return {text.substr(0, sign), harness::parse_scalar(text.substr(sign + 1))};
}

Sizes parse_sizes(std::string text, const Op& op) {
  std::ranges::replace(text, ',', ' ');
  std::istringstream words(text);
  Json given = Json::object();
  for (std::string word; words >> word;) {
    const auto [name, size] = parse_setting("--size", word);
    if (!given.emplace(name, size).second) throw UsageError("--size gives " + name + " twice");
  }
  const Node node(given, "--size");
  const harness::Members members = node.members(op.dimensions);
  Sizes sizes;
  for (const std::string& dimension : op.dimensions)
    sizes[dimension] = require(node, members, dimension).integer(1, 1 << 24);
  return sizes;
}

// A name is that of one of the generator's parameters, or else of an option of the kernel.
void apply_setting(const std::string& text, const Op& op, Case& c) {
  const auto [spelt, value] = parse_setting("--set", text);
  const std::string name = harness::lowercase(spelt);
  const auto parameter = std::ranges::find(op.parameters, name, &harness::Parameter::name);
  if (parameter == op.parameters.end()) {
    c.options[name] = value;
  } else {
    c.arguments[name] = read_parameter(Node(value, "--set " + name), *parameter);
  }
}

Case case_of(const Benchmark& benchmark, const Workload& workload, const BenchOptions& options) {
  const Op& op = harness::find_op(benchmark.op);
  Case c;
  // As one of the bundled cases, it is handed to a loaded kernel by the same rules as those.
  c.file = harness::bundled("cases") / "bench";
  c.name = "speed";
  c.op = op.name;
  c.kernel = op.kernel;
  c.tier = workload.tier;
  c.dtype = name_of(harness::parse_dtype(options.dtype.value_or(benchmark.dtype)));
  c.sizes = workload.sizes;
  c.arguments = benchmark.parameters;
  c.options = workload.options;
  c.timeout = 600;
  c.id = id_of(c);
  return c;
}

std::vector<Case> all_workloads(const BenchOptions& options) {
  const std::optional<std::string>& only = options.run.selection.op;
  if (!only && !(options.sizes.empty() && options.settings.empty()))
    throw UsageError("--size and --set are about one op; say which with --op");
  std::vector<Case> cases;
  for (const std::string& op : only ? Names{harness::find_op(*only).name} : harness::op_names()) {
    Benchmark benchmark = find_benchmark(op);
    if (!options.sizes.empty()) benchmark.workloads.clear();
    for (const std::string& text : options.sizes)
      benchmark.workloads.push_back({"quick", parse_sizes(text, harness::find_op(op))});
    if (only && benchmark.workloads.empty())
      throw UsageError(fmt::format("{} has no workloads; give one with --size", op));
    for (const Workload& workload : benchmark.workloads)
      cases.push_back(case_of(benchmark, workload, options));
  }
  return cases;
}

}  // namespace

std::vector<Case> select_workloads(const BenchOptions& options, const Names& loaded) {
  harness::Request request = request_of(options.run, loaded);
  request.cases = all_workloads(options);
  request.adjust = [&options, contract = request.adjust](Case& c) {
    if (contract) contract(c);
    for (const std::string& setting : options.settings)
      apply_setting(setting, harness::find_op(c.op), c);
  };
  std::vector<Case> cases = announced_plan(request, "guardbit bench --list --tier nightly").cases;
  std::erase_if(cases, [&](const Case& c) {
    return !request.selection.op && c.kernel == find_benchmark(c.op).peers[0].name;
  });
  if (cases.empty())
    throw UsageError("nothing is selected; `guardbit bench --list --tier nightly` shows the ids");
  return cases;
}

}  // namespace guardbit::bench
