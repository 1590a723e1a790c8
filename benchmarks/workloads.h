// What is timed: each op's workloads, and the peers that its kernels are measured by.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "harness/cases/case.h"
#include "harness/ops/op.h"

namespace guardbit::bench {

using harness::Json;
using harness::Names;
using harness::Sizes;
using Results = std::vector<at::Tensor>;

/// One call's inputs, on the device.
struct Operands {
  std::map<std::string, at::Tensor> tensors;
  std::vector<c10::IValue> arguments = {};  ///< The op's, in order. Converted operands have none.

  const at::Tensor& operator[](const std::string& name) const { return tensors.at(name); }
};

/// One way to compute an op.
struct Implementation {
  std::string name;
  std::function<Results(const Operands&)> call;
  /// Untimed work, such as repacking a weight.
  std::function<Operands(const Operands&)> convert = nullptr;
};

/// A kernel by its name, which is looked up at its first call.
Implementation dispatched(const std::string& op, const std::string& kernel,
                          const Json& options = Json::object());

struct Workload {
  std::string tier;
  Sizes sizes;
  Json options = Json::object();  ///< Of the kernel.
};

struct Benchmark {
  std::string op;
  std::vector<Workload> workloads = {};
  std::string dtype = "bfloat16";
  Json parameters = Json::object();  ///< Of the op's input generator.
  /// The gate watches the ratio to the first. With none, the peer is the op's usual kernel.
  std::vector<Implementation> peers = {};
  /// The operations in one call's matrix products.
  double (*flops)(const Sizes&) = [](const Sizes&) { return 0.0; };
  /// Makes generated inputs typical, where the generator aims at corners.
  void (*make_typical)(harness::Inputs&, const Sizes&) = [](harness::Inputs&, const Sizes&) {};
  /// The share of its inputs' bytes that one call touches.
  double (*share_touched)(const harness::Inputs&, const Sizes&) = [](const harness::Inputs&,
                                                                     const Sizes&) { return 1.0; };
};

/// Each file in ops/ calls this, to initialise a constant.
bool register_benchmark(Benchmark benchmark);

/// Every op has one, if only with no workloads.
Benchmark find_benchmark(const std::string& op);

/// The product of the sizes that are named.
double product(const Sizes& sizes, const Names& names);

}  // namespace guardbit::bench
