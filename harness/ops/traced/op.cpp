#include "harness/ops/traced/op.h"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <regex>
#include <set>

namespace guardbit::harness {
namespace {

// Adding a key or a kind of step keeps the version. Any other change raises it, and traced_op_in
// converts older graphs.
constexpr int kFormatVersion = 1;
constexpr const char* kKey = "graph";
constexpr std::string_view kConstantPrefix = "graph.";

Kind kind_of(const TracedArgument& argument, DType working) {
  static const std::map<std::string, Kind> others{
      {"none", Kind::kAnyFloat}, {"flag", Kind::kFlag}, {"integer", Kind::kInteger},
      {"number", Kind::kNumber}, {"text", Kind::kText}, {"sizes", Kind::kSizes},
      {"dtype", Kind::kDType},   {"bool", Kind::kMask}};
  if (others.contains(argument.type)) return others.at(argument.type);
  const DType dtype = parse_dtype(argument.type);
  if (!is_floating(dtype))
    return dtype == DType::kUInt8 || is_opaque(dtype) ? Kind::kBytes : Kind::kIndices;
  if (dtype == working) return Kind::kWorking;
  return dtype == DType::kFloat32 ? Kind::kFloat32 : Kind::kAnyFloat;
}

// A format with no infinity may saturate, which only the check of the range knows to allow.
void mark_overflows(const reference::Format& format, reference::Array& result) {
  for (reference::Tracked& x : result.data) {
    if (const double rounded = format.round(x.value); std::isinf(rounded)) x = {rounded};
  }
}

// Names reach file names and generated scripts, and a bundle can come from anyone.
void validate(const Signature& signature) {
  static const std::regex identifier("[a-z_][a-z0-9_]*");
  std::set<std::string> names;
  const auto require_plain = [](const std::string& name) {
    if (name.size() > 100 || !std::regex_match(name, identifier))
      throw UsageError(fmt::format("\"{:.100}\" is no plain name", name));
  };
  const auto add = [&](const std::string& name) {
    require_plain(name);
    if (!names.insert(name).second) throw UsageError("two tensors are named " + name);
  };
  require_plain(signature.name);
  for (const TracedArgument& argument : signature.arguments) add(argument.name);
  for (const TracedOutput& output : signature.outputs) add(output.name);

  const size_t own = signature.own_arguments();
  if (own == 0 || own > signature.arguments.size() ||
      signature.outputs.size() <= signature.differentiated.size())
    throw UsageError("the reference needs an argument and a result");
  for (const TracedOutput& output : signature.outputs) {
    if (output.gradient) signature.argument(*output.gradient);
    if (output.written) signature.argument(*output.written);
  }
  for (const std::string& name : signature.differentiated) {
    if (&signature.argument(name) >= signature.arguments.data() + own)
      throw UsageError(name + " is no argument of the kernel");
  }
}

Inputs traced_inputs_in(const Signature& signature, const Dump& dump) {
  Inputs inputs;
  for (const TracedArgument& argument : signature.arguments) {
    if (!argument.value.is_null()) {
      inputs.scalars[argument.name] = argument.value;
    } else if (dump.tensors.contains(argument.name)) {
      inputs.tensors[argument.name] = dump.tensors.at(argument.name);
    }
  }
  return inputs;
}

}  // namespace

std::shared_ptr<const Op> traced_op(const Json& description, UserCode code) {
  const Signature signature = description;
  validate(signature);
  const DType working = parse_dtype(signature.working);
  auto op = std::make_shared<Op>();
  op->name = kTracedPrefix + signature.name;
  op->dtypes = {working,         DType::kFloat64,    DType::kFloat32,   DType::kBFloat16,
                DType::kFloat16, DType::kFloat8E4M3, DType::kFloat8E5M2};
  for (const TracedArgument& argument : signature.arguments) {
    op->arguments.push_back({.name = argument.name,
                             .kind = kind_of(argument, working),
                             .axes = argument.axes,
                             .per_row = argument.per_row,
                             .optional = argument.type == "none",
                             .is_fixed = argument.role == "fixed",
                             .is_limited = argument.role == "fixed" || argument.range,
                             .is_weight = argument.weight});
    for (const std::string& axis : argument.axes) {
      if (axis != "1" && std::ranges::count(op->dimensions, axis) == 0)
        op->dimensions.push_back(axis);
    }
  }
  for (const TracedArgument& argument : signature.arguments) {
    if (!argument.per_row || argument.axes.empty()) continue;
    std::erase(op->dimensions, argument.axes[0]);
    op->dimensions.insert(op->dimensions.begin(), argument.axes[0]);
  }
  if (!signature.sizes.empty()) op->dimensions = signature.varying;
  if (op->dimensions.empty()) op->dimensions = {"1"};
  op->outputs.clear();
  for (const TracedOutput& output : signature.outputs)
    op->outputs.push_back({.name = output.name,
                           .dtype = parse_dtype(output.dtype),
                           .is_scalar = output.scalar,
                           .may_be_view = output.view,
                           .gradient = output.gradient,
                           .written = output.written,
                           .is_returned_too = output.returned_too,
                           .is_write_inferred = output.inferred});
  op->rounding_points = signature.rounding_points;
  op->differentiated = signature.differentiated;
  op->working = working;
  op->takes_empty_axes = true;
  op->structure = signature.structure;
  const auto tracer = std::make_shared<Tracer>(signature, std::move(code));
  op->definition = tracer;
  op->reference = [tracer, specs = op->outputs](const Operands& in) {
    reference::Indices split;
    for (int64_t i = 0; i < std::ssize(specs); ++i) {
      if (in.evaluator().contract().allows("partial sums of " + specs[i].name)) split.push_back(i);
    }
    const std::optional<reference::Indices>& sample = in.evaluator().sample();
    const Inputs part = sample ? take_rows(in.op(), in.inputs(), *sample) : Inputs();
    const Inputs& inputs = sample ? part : in.inputs();
    auto results = tracer->trace(inputs)->evaluate(inputs, in.evaluator(), nullptr, split);
    for (size_t i = 0; i < specs.size(); ++i) {
      if (specs[i].dtype == DType::kFloat8E4M3) mark_overflows(reference::kFloat8E4M3, results[i]);
    }
    return results;
  };
  return op;
}

Inputs Tracer::load(const Op&, const Dump& dump) const { return traced_inputs_in(signature, dump); }

void Tracer::store(const Inputs& inputs, Dump& dump) const {
  const std::shared_ptr<const Trace> trace = this->trace(inputs);
  for (const auto& [name, tensor] : *trace->constants)
    dump.tensors[std::string(kConstantPrefix) + name] = tensor;
  // A function that makes inputs may give other numbers for other sizes.
  Signature stored = signature;
  for (TracedArgument& argument : stored.arguments)
    argument.value = inputs.scalars.value(argument.name, Json());
  dump.metadata[kKey] = to_text(
      {{"format_version", kFormatVersion}, {"signature", stored}, {"graph", trace->document}});
}

std::shared_ptr<const Op> traced_op_in(const Dump& dump) {
  if (!dump.metadata.contains(kKey)) return nullptr;
  const Json document = parse_json(dump.metadata.at(kKey), "its graph");
  require_format_version(document, kFormatVersion, "its graph");
  std::map<std::string, HostTensor> constants;
  for (const auto& [name, tensor] : dump.tensors) {
    if (name.starts_with(kConstantPrefix)) constants[name.substr(kConstantPrefix.size())] = tensor;
  }
  try {
    const Signature signature = document.at("signature");
    validate(signature);
    return traced_op(
        document.at("signature"),
        {[signature, trace = Trace(document.at("graph"), std::move(constants)),
          key = trace_key(signature, traced_inputs_in(signature, dump))](const Inputs& inputs) {
          if (trace_key(signature, inputs) == key) return trace;
          throw UsageError("a stored graph holds only for the inputs that it was traced on");
        }});
  } catch (const Json::exception& error) {
    throw UsageError(fmt::format("its graph is malformed: {}", error.what()));
  }
}

}  // namespace guardbit::harness
