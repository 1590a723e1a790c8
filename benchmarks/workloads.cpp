#include "benchmarks/workloads.h"

#include <memory>

#include "harness/probes/torch/kernel.h"

namespace guardbit::bench {
namespace {

std::map<std::string, Benchmark>& benchmarks() {
  static std::map<std::string, Benchmark> by_op;
  return by_op;
}

}  // namespace

Implementation dispatched(const std::string& op, const std::string& kernel, const Json& options) {
  return {kernel, [=, found = std::make_shared<harness::Kernel>(),
                   written = std::make_shared<std::optional<std::string>>()](const Operands& in) {
            if (!found->call) {
              *found = harness::find_kernel(kernel, harness::find_op(op));
              *written = harness::find_op(op).outputs[0].written;
            }
            Results results = found->call(in.arguments, options);
            return *written ? Results{in[**written]} : results;
          }};
}

bool register_benchmark(Benchmark benchmark) {
  const std::string op = benchmark.op;
  return benchmarks().emplace(op, std::move(benchmark)).second;
}

Benchmark find_benchmark(const std::string& op) {
  Benchmark found = benchmarks().contains(op) ? benchmarks().at(op) : Benchmark{.op = op};
  if (found.peers.empty()) found.peers = {dispatched(op, harness::find_op(op).kernel)};
  return found;
}

double product(const Sizes& sizes, const Names& names) {
  double all = 1;
  for (const std::string& name : names) all *= sizes.at(name);
  return all;
}

}  // namespace guardbit::bench
