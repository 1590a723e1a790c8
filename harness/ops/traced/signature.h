// What a traced function takes and returns. The Python package works it out from example inputs.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "harness/base/json.h"
#include "harness/base/names.h"

namespace guardbit::harness {

struct TracedArgument {
  std::string name;
  /// A tensor's dtype, or "none", "flag", "integer", "number", "text", "sizes" or "dtype".
  std::string type;
  Names axes;
  Json value;  ///< Of an argument that is no tensor.
  /// How it is varied: as "data", "logits", a "weight" or a "parameter"; or it is "fixed".
  std::string role = "fixed";
  int64_t summed_axis = -1;  ///< From the end.
  std::optional<std::array<double, 2>> range;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(TracedArgument, name, type, axes, value, role,
                                                summed_axis, range)

struct TracedOutput {
  std::string name;
  std::string dtype;
  bool scalar = false;  ///< With no axes. The harness holds it as one element along one.
  bool view = false;    ///< Of an argument, as the kernel's may then be.
  /// The argument that holds its gradient, if gradients are verified and it has one.
  std::optional<std::string> gradient;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(TracedOutput, name, dtype, scalar, view, gradient)

struct Signature {
  std::string name;
  std::string working;
  /// The function's own, and then the gradients of its results.
  std::vector<TracedArgument> arguments;
  /// The function's results, and then the gradients of the arguments in `differentiated`.
  std::vector<TracedOutput> outputs;
  Names differentiated;
  Names varying;  ///< The axes whose sizes may be changed.
  Names rounding_points;

  /// How many of the arguments the kernel takes.
  size_t own_arguments() const;
  const TracedArgument& argument(const std::string& argument_name) const;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Signature, name, working, arguments, outputs,
                                                differentiated, varying, rounding_points)

}  // namespace guardbit::harness
