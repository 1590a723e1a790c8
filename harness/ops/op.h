// What the harness knows of an op: its arguments, how to make inputs for it, and its reference.
#pragma once

#include <any>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/base/json.h"
#include "harness/base/names.h"
#include "harness/ops/draw.h"
#include "harness/tensors/dump.h"
#include "harness/tensors/host_tensor.h"
#include "harness/tensors/layout.h"
#include "reference/evaluator.h"
#include "reference/random.h"

namespace guardbit::harness {

/// A kind of device, which runs ops of its own.
inline const std::string kGgml = "ggml";

/// The arguments of one call, by name. An object's tensors are named "object.part".
struct Inputs {
  std::map<std::string, HostTensor> tensors;
  Json scalars = Json::object();
  /// Where the elements of supplied tensors lay, unless they were dense.
  std::map<std::string, Strides> strides = {};
  /// Of some rows of a call: what Definition::for_rows gave.
  std::any formula = {};
  /// Those of the calls that are made first, and not judged.
  std::vector<Inputs> earlier = {};
  /// Of a generated quantised product: the arguments of `linear` that its operands were made from.
  std::function<Inputs()> unquantized = nullptr;
};

/// What to generate inputs from.
struct Recipe {
  DType dtype;
  std::string family;
  std::map<std::string, int64_t> sizes;
  Json parameters;
  reference::Random random;
  std::optional<Draw> draw = std::nullopt;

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
  /// The key in checkpoint_readers() of what reads it, and any arguments that come with it.
  std::optional<std::string> checkpoint = std::nullopt;
  bool is_fixed = false;    ///< It keeps its values, in the decoy and in a search.
  bool is_limited = false;  ///< It is fixed, or stays within a range.
  /// It is a module's own tensor, which no caller lays out.
  bool is_weight = false;
  /// Its lines have a structure, so the decoy moves them whole.
  bool has_structured_lines = false;
  Json default_value = {};  ///< Of a scalar that given inputs may leave out.

  bool is_tensor() const { return kind <= Kind::kBytes; }
};

struct OutputSpec {
  std::string name = "out";
  std::optional<DType> dtype = std::nullopt;  ///< The working dtype if not given.
  bool is_scalar = false;              ///< It has no axes, and is held as one element along one.
  bool may_be_view = false;            ///< Of an argument.
  bool may_be_first_argument = false;  ///< As a cast to the dtype that it has already.
  /// The argument that holds its gradient, if gradients are verified and it has one.
  std::optional<std::string> gradient = std::nullopt;
  /// The argument that the kernel leaves it in. Such outputs follow those that it returns.
  std::optional<std::string> written = std::nullopt;
  bool is_returned_too = false;    ///< The kernel may also return that argument.
  bool is_write_inferred = false;  ///< Nobody said that it is written, but the reference does so.
  bool is_optional = false;        ///< The formula gives it only for some inputs. It is the last.
};

/// A setting of an op's input generator. A text one takes one of its `choices`, if it has any.
struct Parameter {
  std::string name;
  Json default_value;
  Names choices = {};
  /// For a block format: what it makes the sizes multiples of. If its default is empty, the user
  /// must say which one a kernel takes.
  std::function<std::map<std::string, int64_t>(const std::string&)> multiples = nullptr;

  bool is_required() const { return multiples && plain(default_value).empty(); }
};

class Operands;
struct Op;

/// The formula with one small mistake in it.
struct EditedFormula {
  std::string description;
  std::function<std::vector<reference::Array>(const Operands&)> formula;
};

/// What an op's formula needs besides the arguments. This class serves a formula in code, which
/// needs nothing; a traced one needs its graph.
class Definition {
 public:
  virtual ~Definition() = default;

  /// The hash of a call, given that of its inputs.
  virtual std::string hash(const Inputs&, const std::string& of_inputs) const { return of_inputs; }
  /// Adds to a dump the arguments that are no tensors, and all that defines the op.
  virtual void store(const Inputs& inputs, Dump& dump) const;
  /// The arguments in a dump, but not their strides.
  virtual Inputs load(const Op& op, const Dump& dump) const;
  /// Inputs that were cut, with the arguments whose shapes follow from the others' cut to match.
  virtual Inputs refit(Inputs inputs) const { return inputs; }
  /// Whether the formula only moves an argument's elements into this output.
  virtual bool is_view(const Inputs&, size_t /*output*/) const { return false; }
  /// For these inputs. Only a formula that is data can be edited.
  virtual std::vector<EditedFormula> edits(const Inputs&) const { return {}; }
  /// Whether the rows of the `per_row` arguments are independent in this call.
  virtual bool has_rows(const Inputs&) const { return true; }
  /// Throws a UsageError for drawn inputs on which PyTorch's own run of the formula would be of no
  /// use, because a step overflows or gives a NaN.
  virtual void require_in_range(const Inputs&, const Recipe&) const {}
  /// About how many nanoseconds it takes to get the formula for new sizes.
  virtual int64_t work_to_prepare(const Inputs&) const { return 0; }
  /// Cuts to these rows the arguments of `part` that hold them otherwise than along a first axis.
  virtual void cut_rows(const Inputs& /*whole*/, const reference::Indices&,
                        Inputs& /*part*/) const {}
  /// An output's dtype, if it follows from the inputs.
  virtual std::optional<DType> output_dtype(const Inputs&, size_t /*output*/) const { return {}; }
  /// Puts a kernel's outputs into the form in which they are judged, if it may give others.
  virtual void conform(const Inputs&, Tensors& /*outputs*/) const {}
  /// What the formula needs for `count` of those rows.
  virtual std::any for_rows(const Inputs&, int64_t /*count*/) const { return {}; }
};

struct Op {
  std::string name = {};
  /// The one that a case runs unless it names another. With none, its cases are only for users'.
  std::string kernel;
  /// The sizes that a case gives. The first counts rows, and is the only one that may be 0.
  Names dimensions;
  std::string row_noun = "row";
  std::vector<DType> dtypes = {DType::kBFloat16, DType::kFloat16, DType::kFloat32};
  Names families;
  std::vector<Parameter> parameters = {};
  std::vector<Argument> arguments;
  std::vector<OutputSpec> outputs = {{}};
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
  std::shared_ptr<const Definition> definition = std::make_shared<Definition>();
  /// The arguments whose gradients follow the kernel's results among the outputs.
  Names differentiated = {};
  /// The working dtype, if it does not follow from the inputs.
  std::optional<DType> working = std::nullopt;
  bool takes_empty_axes = false;  ///< Besides the first dimension.
  /// How a Python kernel takes the arguments, unless one by one. See python/guardbit/_structure.py.
  Json structure = {};
  bool kernel_is_pytorchs = false;
  /// Whether its output is one matrix product, rounded to the working dtype.
  bool is_one_product = false;
  /// Rounding points that every contract has.
  Names usual_points = {};
  /// The one kind of device that runs it, if PyTorch's devices do not.
  std::optional<std::string> device_kind = std::nullopt;

  /// How many of the arguments the kernel takes. The outputs' gradients follow those.
  size_t kernel_arguments() const;
  const Argument& argument(const std::string& argument_name) const;
  Names written_arguments() const;
  /// By how many bytes a tensor is rotated in the decoy, the call before the judged one.
  size_t decoy_turn(const std::string& tensor_name, const HostTensor& tensor) const;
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

  const Op& op() const { return op_; }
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

/// Reads a scalar as JSON or Python would print it: 64, True, None, (4, 8), nf4.
Json parse_scalar(const std::string& text);

/// A tensor as a kernel reads it. One with no axes becomes an array of one element.
reference::Array read_input(const HostTensor& tensor, reference::Evaluator& evaluator);

/// The call on only these of its independent rows.
Inputs take_rows(const Op& op, const Inputs& inputs, const reference::Indices& rows);

/// The inputs with only positions `start` to before `stop` of a named axis. Indices into that axis
/// are folded into what remains.
Inputs slice(const Op& op, const Inputs& inputs, const std::string& axis, int64_t start,
             int64_t stop);

/// The inputs with one tensor, or all of them, as in the decoy.
void roll(const Op& op, Inputs& inputs, const std::optional<std::string>& only = std::nullopt);

/// Nothing, if the tensor is no part of such a checkpoint.
using CheckpointReader = std::optional<Inputs> (*)(const std::filesystem::path& file,
                                                   const std::string& tensor);
/// By kind of checkpoint. The files that hold the readers fill this in.
std::map<std::string, CheckpointReader>& checkpoint_readers();

/// Adds an op to the catalogue. Each op's file calls this once, to initialise a constant.
bool register_op(Op op);
Names op_names();
/// An unknown name is a UsageError.
const Op& find_op(std::string_view name);

/// For each output, where it is NaN because its value depends on an input that is. That leaves
/// out 0 times NaN, which a kernel that skips masked terms never computes.
std::vector<reference::Indices> find_required_nans(const Op& op, const Inputs& inputs,
                                                   const Json& options);

}  // namespace guardbit::harness
