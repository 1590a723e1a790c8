#include "harness/ops/op.h"

#include <fmt/format.h>
#include <algorithm>
#include <utility>

#include "harness/tensors/tensor_values.h"
#include "reference/product/operand.h"

namespace guardbit::harness {
namespace {

std::map<std::string, Op>& catalogue() {
  static std::map<std::string, Op> ops;
  return ops;
}

// What an argument's dtype should have been, or nothing if it is right.
std::optional<std::string> wanted_dtype(Kind kind, DType dtype, DType working) {
  const bool floating = dtype >= DType::kFloat32 && dtype <= DType::kFloat16;
  if (kind <= Kind::kFloating && !floating) return "float32, bfloat16 or float16";
  if (kind == Kind::kWorking && dtype != working) return name_of(working);
  if (kind == Kind::kFloat32 && dtype != DType::kFloat32) return "float32";
  if (kind == Kind::kAnyFloat && !is_floating(dtype)) return "floating-point numbers";
  if (kind == Kind::kMask && dtype != DType::kBool) return "bool";
  if (kind == Kind::kIndices && (is_floating(dtype) || is_opaque(dtype) || dtype == DType::kBool))
    return "integers";
  return std::nullopt;
}

// Whether a shape fits its axes, given the sizes that earlier arguments fixed; adds its own.
bool bind_axes(const Names& axes, const Shape& shape, std::map<std::string, int64_t>& sizes) {
  if (axes.empty()) return true;
  const bool open = axes[0] == "...";
  const size_t named = axes.size() - (open ? 1 : 0);
  if (open ? shape.size() < named : shape.size() != named) return false;
  for (size_t i = 1; i <= named; ++i) {
    const int64_t size = shape[shape.size() - i];
    if (sizes.try_emplace(axes[axes.size() - i], size).first->second != size) return false;
  }
  return true;
}

bool fits(Kind kind, const Json& value) {
  const auto is_size = [](const Json& size) {
    return size.is_number_integer() && size > 0 && size <= HostTensor::kMaxElements;
  };
  if (kind == Kind::kInteger) return value.is_number_integer();
  if (kind == Kind::kNumber) return value.is_number();
  if (kind == Kind::kFlag) return value.is_boolean();
  if (kind == Kind::kText || kind == Kind::kDType) return value.is_string();
  if (kind == Kind::kSizes)
    return value.is_array() && std::all_of(value.begin(), value.end(), is_size);
  return value.is_object();
}

}  // namespace

// As Evaluator::input, with no float64 copy on the way.
reference::Array read_input(const HostTensor& tensor, reference::Evaluator& evaluator) {
  reference::Array array(&evaluator, tensor.shape.empty() ? Shape{1} : tensor.shape);
  evaluator.work += 4 * array.size();
  const bool tracked = !evaluator.witness();
  for_each_piece(tensor, [&](int64_t i, std::span<const double> values) {
    for (const double x : values)
      array.data[i++] = tracked ? reference::as_read(x) : reference::Tracked{x};
  });
  return array;
}

size_t Op::kernel_arguments() const {
  const auto has_gradient = [](const OutputSpec& output) { return output.gradient.has_value(); };
  return arguments.size() - std::ranges::count_if(outputs, has_gradient);
}

const Argument& Op::argument(const std::string& argument_name) const {
  const std::string owner = argument_name.substr(0, argument_name.find('.'));
  if (const auto exact = std::ranges::find(arguments, owner, &Argument::name);
      exact != arguments.end())
    return *exact;
  Names names;
  for (const Argument& each : arguments) names.push_back(each.name);
  return *std::ranges::find(arguments, pick("argument of " + name, owner, names), &Argument::name);
}

Names Op::written_arguments() const {
  Names names;
  for (const OutputSpec& output : outputs) {
    if (output.written) names.push_back(*output.written);
  }
  return names;
}

// A mask stays, as a kernel may take only causal ones.
size_t Op::decoy_turn(const std::string& tensor_name, const HostTensor& tensor) const {
  const Argument& own = argument(tensor_name);
  if (tensor.bytes.empty() || tensor.dtype == DType::kBool || own.is_fixed) return 0;
  const bool by_line = own.has_structured_lines && !tensor.shape.empty();
  return size_of(tensor.dtype) * (by_line ? tensor.shape.back() : 1);
}

std::map<std::string, int64_t> Op::axis_sizes(const Inputs& inputs) const {
  std::map<std::string, int64_t> sizes;
  for (const auto& [tensor_name, tensor] : inputs.tensors) {
    bind_axes(argument(tensor_name).axes, tensor.shape, sizes);
    if (argument(tensor_name).per_row && tensor.shape.size() > 1)
      sizes[dimensions[0]] = tensor.shape[0];
  }
  return sizes;
}

void Op::validate(const Inputs& inputs) const {
  std::map<std::string, int64_t> sizes;
  for (const Argument& each : arguments) {
    const auto fail = [&](const std::string& problem) {
      throw UsageError(fmt::format("{}: the argument \"{}\" {}", name, each.name, problem));
    };
    if (!(each.is_tensor() ? inputs.tensors.contains(each.name)
                           : inputs.scalars.contains(each.name))) {
      if (!each.optional) fail("is missing");
      continue;
    }
    if (!each.is_tensor()) {
      const Json& value = inputs.scalars[each.name];
      if (!fits(each.kind, value) ||
          (each.kind == Kind::kDType && std::ranges::count(dtypes, parse_dtype(plain(value))) == 0))
        fail("cannot be " + to_text(value));
      continue;
    }
    const HostTensor& tensor = inputs.tensors.at(each.name);
    if (const auto wanted =
            wanted_dtype(each.kind, tensor.dtype, working_dtype(inputs, Json::object()))) {
      fail(fmt::format("must hold {}, not {}", *wanted, name_of(tensor.dtype)));
    }
    if (!bind_axes(each.axes, tensor.shape, sizes)) {
      fail(fmt::format("must have the shape [{}]{}, not {}", join(each.axes),
                       sizes.empty() ? "" : " with " + to_text(sizes), to_string(tensor.shape)));
    }
  }
  for (const auto& [axis, size] : sizes) {
    if (size == 0 && axis != dimensions[0] && !takes_empty_axes) {
      throw UsageError(fmt::format("{}: the size {} must not be 0", name, axis));
    }
  }
}

DType Op::working_dtype(const Inputs& inputs, const Json& options) const {
  if (working) return *working;
  for (const Argument& each : arguments) {
    const auto found = inputs.tensors.find(each.name);
    if (each.kind == Kind::kWorking && found != inputs.tensors.end()) return found->second.dtype;
    if (each.kind == Kind::kDType && inputs.scalars.contains(each.name))
      return parse_dtype(plain(inputs.scalars[each.name]));
  }
  const bool lowered = autocast_option && options.value(*autocast_option, Json()) == true;
  return lowered ? DType::kBFloat16 : DType::kFloat32;
}

int64_t Op::row_count(const Inputs& inputs) const {
  const auto first = std::ranges::find_if(arguments, &Argument::per_row);
  if (first == arguments.end() || !definition->has_rows(inputs)) return 0;
  const Shape& shape = inputs.tensors.at(first->name).shape;
  return shape.size() < 2 ? 0 : shape[0];
}

Json Operands::option(const std::string& name) const {
  const Json& usual = op_.meaningful_options.at(name);
  const Json value = options_.value(name, usual);
  const bool is_index = value.is_number_integer() && (usual.is_null() || usual.is_number());
  if (is_index || value.type() == usual.type()) return value;
  throw UsageError(fmt::format("{}: the option {} cannot be {}; its default is {}", op_.name, name,
                               to_text(value), to_text(usual)));
}

const HostTensor& Operands::tensor(const std::string& name) const {
  const auto found = inputs_.tensors.find(name);
  if (found == inputs_.tensors.end()) {
    throw UsageError(fmt::format("{}: the tensor \"{}\" is missing", op_.name, name));
  }
  return found->second;
}

reference::Array Operands::operator[](const std::string& name) const {
  const HostTensor& source = tensor(name);
  if (!evaluator_.witness() || !op_.argument(name).per_row || source.shape.empty()) {
    reference::Array array = read_input(source, evaluator_);
    return op_.argument(name).per_row ? evaluator_.rows(std::move(array)) : std::move(array);
  }
  // A witness may compute a few rows only, and then only those are read.
  reference::Array numbers(&evaluator_, {source.shape[0]});
  for (int64_t i = 0; i < numbers.size(); ++i) numbers.data[i].value = i;
  return read_input(take_rows(source, indices_of(evaluator_.rows(std::move(numbers)))), evaluator_);
}

std::optional<reference::Array> Operands::optional(const std::string& name) const {
  return inputs_.tensors.contains(name) ? std::optional((*this)[name]) : std::nullopt;
}

Inputs take_rows(const Op& op, const Inputs& inputs, const reference::Indices& rows) {
  Inputs part{
      {}, inputs.scalars, inputs.strides, op.definition->for_rows(inputs, std::ssize(rows))};
  for (const auto& [name, tensor] : inputs.tensors)
    part.tensors[name] = op.argument(name).per_row ? take_rows(tensor, rows) : tensor;
  op.definition->cut_rows(inputs, rows, part);
  return part;
}

Inputs slice(const Op& op, const Inputs& inputs, const std::string& axis, int64_t start,
             int64_t stop) {
  Inputs part{{}, inputs.scalars, inputs.strides};
  for (const auto& [name, whole] : inputs.tensors) {
    const Argument& argument = op.argument(name);
    const auto found = std::ranges::find(argument.axes, axis);
    std::optional<size_t> position;
    if (found != argument.axes.end()) position = whole.shape.size() - (argument.axes.end() - found);
    if (argument.per_row && axis == op.dimensions[0]) position = 0;
    HostTensor& tensor = part.tensors[name] =
        position ? whole.slice(*position, start, stop) : whole;
    if (argument.indexes != axis) continue;
    tensor = tensor.map(tensor.dtype, [&](double index) {
      return index < 0 ? index : std::abs(static_cast<int64_t>(index) - start) % (stop - start);
    });
  }
  if (axis == op.dimensions[0]) op.definition->cut_rows(inputs, rows_between(start, stop), part);
  for (const Inputs& call : inputs.earlier) {
    const bool is_alike = op.axis_sizes(call) == op.axis_sizes(inputs);
    part.earlier.push_back(is_alike ? slice(op, call, axis, start, stop) : call);
  }
  return part;
}

void roll(const Op& op, Inputs& inputs, const std::optional<std::string>& only) {
  for (auto& [name, tensor] : inputs.tensors) {
    if (only.value_or(name) == name)
      std::ranges::rotate(tensor.bytes, tensor.bytes.begin() + op.decoy_turn(name, tensor));
  }
}

std::map<std::string, CheckpointReader>& checkpoint_readers() {
  static std::map<std::string, CheckpointReader> readers;
  return readers;
}

bool register_op(Op op) {
  const std::string name = op.name;
  return catalogue().emplace(name, std::move(op)).second;
}

Names op_names() {
  Names names;
  for (const auto& [name, op] : catalogue()) names.push_back(name);
  return names;
}

const Op& find_op(std::string_view name) { return catalogue().at(pick("op", name, op_names())); }

}  // namespace guardbit::harness
