// The thing under test.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <functional>
#include <string>
#include <vector>

#include "harness/probes/subject.h"

namespace guardbit::harness {

/// Any callable that implements an op.
struct Kernel {
  /// Its options, with their defaults.
  Json defaults = Json::object();
  /// Takes the op's arguments in order, and the options that a case sets.
  std::function<std::vector<at::Tensor>(std::vector<c10::IValue> arguments, const Json& options)>
      call;
  /// The numbers in its source, where a search may find thresholds.
  std::function<std::vector<double>()> constants = nullptr;
  /// Frees the tensors that nothing can reach, in a language that does so only now and then.
  std::function<void()> collect_garbage = nullptr;
};

/// The names of all the kernels that find_kernel finds, in order.
Names kernel_names();

/// Gives a name to a kernel that is no dispatcher op, such as a Python function.
void register_kernel(const std::string& name, std::function<Kernel(const Op&)> make);

/// A registered kernel, or a PyTorch dispatcher op as "namespace::name[.overload]". Of several
/// overloads, the one named after `op` is preferred. An unknown name is a UsageError.
Kernel find_kernel(const std::string& name, const Op& op);

}  // namespace guardbit::harness
