// What the harness knows of an op: its arguments, how to make inputs for it, and its reference.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/base/json.h"
#include "harness/base/names.h"
#include "harness/tensors/host_tensor.h"
#include "harness/tensors/layout.h"
#include "reference/evaluator.h"
#include "reference/random.h"

namespace at {
class Tensor;
}
namespace c10 {
struct IValue;
}

namespace guardbit::harness {

/// The arguments of one call, by name. An object's tensors are named "object.part".
struct Inputs {
  std::map<std::string, HostTensor> tensors;
  Json scalars = Json::object();
  /// Where the elements of supplied tensors lay, unless they were dense.
  std::map<std::string, Strides> strides = {};
};

/// What to generate inputs from.
struct Recipe {
  DType dtype;
  std::string family;
  std::map<std::string, int64_t> sizes;
  Json parameters;
  reference::Random random;

  int64_t operator[](const std::string& dimension) const { return sizes.at(dimension); }
};

enum class Kind {
  kWorking,   ///< A tensor of the op's working dtype.
  kFloating,  ///< A tensor of any working dtype.
  kFloat32,
  kAnyFloat,  ///< A tensor of any floating dtype, from fp8 to float64.
  kMask,
  kIndices,  ///< A tensor of integers.
  kBytes,    ///< A tensor of any dtype, read as bytes.
  kInteger,
  kNumber,
  kText,
  kSizes,  ///< A list of integers.
  kDType,  ///< The name of the working dtype.
  kObject,
  kFlag
};

struct Argument {
  std::string name;
  Kind kind;
  /// Names of the axes, which must agree across arguments. "..." first stands for any leading axes;
  /// no axes at all leaves the shape free.
  Names axes = {};
  /// Each row (first axis) affects only the same row of every output.
  bool per_row = false;
  bool optional = false;
  /// The axis that its values, unless negative, are positions along.
  std::optional<std::string> indexes = std::nullopt;
  /// Reads this argument, and any that come with it, from a checkpoint.
  Inputs (*load)(const std::filesystem::path& file, const std::string& tensor) = nullptr;
  /// Makes an object from its description and its tensors.
  c10::IValue (*build)(const Json& description,
                       const std::map<std::string, at::Tensor>& parts) = nullptr;

  bool is_tensor() const { return kind <= Kind::kBytes; }
};

struct OutputSpec {
  std::string name = "out";
  std::optional<DType> dtype = std::nullopt;  ///< The working dtype if not given.
};

/// A setting of an op's input generator. A text one takes one of its `choices`, if it has any.
struct Parameter {
  std::string name;
  Json default_value;
  Names choices = {};
};

class Operands;
class Tracer;

struct Op {
  std::string name;
  std::string kernel;  ///< The one that a case runs unless it names another.
  /// The sizes that a case gives. The first counts rows, and is the only one that may be 0.
  Names dimensions;
  std::string row_noun = "row";
  std::vector<DType> dtypes = {DType::kBFloat16, DType::kFloat16, DType::kFloat32};
  Names families;
  std::vector<Parameter> parameters = {};
  std::vector<Argument> arguments;
  std::vector<OutputSpec> outputs = {{}};
  /// The argument that the kernel writes in place of returning a result.
  std::optional<std::string> written = std::nullopt;
  /// Options that change the right result, and so reach the reference, with their usual defaults.
  Json meaningful_options = Json::object();
  /// The option that turns lowering to bfloat16 on, for an op with no tensor of the working dtype.
  std::optional<std::string> autocast_option = std::nullopt;
  /// The option that names the outputs' device.
  std::optional<std::string> device_option = std::nullopt;
  /// The further places where a changed contract may let a kernel round, loosest first.
  Names rounding_points = {};
  std::function<Inputs(const Recipe&)> generate;
  std::function<std::vector<reference::Array>(const Operands&)> reference;
  /// Gives the graph that `reference` evaluates, if the op is a traced function.
  std::shared_ptr<const Tracer> tracer = nullptr;

  const Argument& argument(const std::string& argument_name) const;
  /// The size of each named axis of valid inputs.
  std::map<std::string, int64_t> axis_sizes(const Inputs& inputs) const;
  /// Throws a UsageError unless the inputs have the kinds and shapes that the arguments state.
  void validate(const Inputs& inputs) const;
  DType working_dtype(const Inputs& inputs, const Json& options) const;
  /// The number of independent rows, or 0 if the op's rows are not independent.
  int64_t row_count(const Inputs& inputs) const;
};

/// An op's inputs as its reference sees them.
class Operands {
 public:
  Operands(const Op& op, const Inputs& inputs, const Json& options, reference::Evaluator& evaluator)
      : op_(op), inputs_(inputs), options_(options), evaluator_(evaluator) {}

  const Inputs& inputs() const { return inputs_; }
  reference::Evaluator& evaluator() const { return evaluator_; }
  reference::Array operator[](const std::string& name) const;
  std::optional<reference::Array> optional(const std::string& name) const;
  reference::Indices indices(const std::string& name) const { return indices_of((*this)[name]); }
  const HostTensor& tensor(const std::string& name) const;
  const Json& scalar(const std::string& name) const { return inputs_.scalars.at(name); }
  /// A meaningful option. A value of the wrong type is a UsageError.
  Json option(const std::string& name) const;

 private:
  const Op& op_;
  const Inputs& inputs_;
  const Json& options_;
  reference::Evaluator& evaluator_;
};

/// A tensor as a kernel reads it. One with no axes becomes an array of one element.
reference::Array read_input(const HostTensor& tensor, reference::Evaluator& evaluator);

/// The inputs with only positions `start` to before `stop` of a named axis. Indices into that axis
/// are folded into what remains.
Inputs slice(const Op& op, const Inputs& inputs, const std::string& axis, int64_t start,
             int64_t stop);

/// Adds an op to the catalogue. Each op's file calls this once, to initialise a constant.
bool register_op(Op op);
Names op_names();
/// An unknown name is a UsageError.
const Op& find_op(std::string_view name);

}  // namespace guardbit::harness
