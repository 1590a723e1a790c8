// The thing under test.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "harness/ops/op.h"

namespace guardbit::harness {

/// Any callable that implements an op.
struct Kernel {
  /// Its options, with their defaults.
  Json defaults = Json::object();
  /// Takes the op's arguments in order, and the options that a case sets.
  std::function<std::vector<at::Tensor>(std::vector<c10::IValue> arguments, const Json& options)>
      call;
};

/// Gives a name to a kernel that is no dispatcher op, such as a Python function.
void register_kernel(const std::string& name, std::function<Kernel(const Op&)> make);

/// The names of all kernels, dispatcher ops included.
Names kernel_names();

/// A registered kernel, or a PyTorch dispatcher op as "namespace::name[.overload]". Of several
/// overloads, the one named after `op` is preferred. An unknown name is a UsageError.
Kernel find_kernel(const std::string& name, const Op& op);

/// What an exception says, without PyTorch's stack trace.
std::string message_of(const std::exception& error);

}  // namespace guardbit::harness
