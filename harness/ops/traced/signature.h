// What a traced function takes and returns. The Python package works it out from example inputs.
#pragma once

#include <array>
#include <map>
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
  bool any_sign = false;  ///< It may be negative even if the example is not.
  bool distinct = false;  ///< Its integers say where to write, so none is repeated as it grows.
  bool weight = false;    ///< It belongs to a module.
  bool per_row = false;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(TracedArgument, name, type, axes, value, role,
                                                summed_axis, range, any_sign, distinct, weight,
                                                per_row)

struct TracedOutput {
  std::string name;
  std::string dtype;
  bool scalar = false;  ///< With no axes. The harness holds it as one element along one.
  bool view = false;    ///< Of an argument, as the kernel's may then be.
  /// The argument that holds its gradient, if gradients are verified and it has one.
  std::optional<std::string> gradient;
  std::optional<std::string> written;  ///< This and the next two are as in OutputSpec.
  bool returned_too = false;
  bool inferred = false;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(TracedOutput, name, dtype, scalar, view, gradient,
                                                written, returned_too, inferred)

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
  Json structure;
  /// The sizes that the example was made for, if a function made it.
  std::map<std::string, int64_t> sizes;
  bool depends_on_values = false;  ///< Whether a graph holds only for the values it was traced on.
  bool gives_infinity = false;     ///< On the example.

  /// How many of the arguments the kernel takes.
  size_t own_arguments() const;
  const TracedArgument& argument(const std::string& argument_name) const;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Signature, name, working, arguments, outputs,
                                                differentiated, varying, rounding_points, structure,
                                                sizes, depends_on_values, gives_infinity)

}  // namespace guardbit::harness
