#include "harness/ops/traced/tracer.h"

#include <fmt/format.h>
#include <algorithm>

#include "harness/base/hash.h"
#include "harness/ops/block_format.h"
#include "harness/tensors/tensor_values.h"
#include "reference/graph/blocks.h"
#include "reference/graph/edits.h"
#include "reference/graph/rows.h"
#include "reference/graph/scaled_terms.h"

namespace guardbit::harness {
namespace {

using reference::Step;

constexpr size_t kMostSteps = 100'000;
constexpr size_t kMostAxes = 16;
// Each trace has its own copy of a module's weights.
constexpr size_t kMostHeldBytes = size_t{1} << 28;

Step step_of(const Json& json) {
  Step step;
  step.op = json.at("op");
  step.args = json.value("args", Shape());
  step.shape = json.at("shape").get<Shape>();
  step.name = json.value("name", "");
  if (json.contains("dtype")) step.format = format_of(parse_dtype(plain(json["dtype"])));
  // As text, since JSON has no infinity.
  if (json.contains("number")) step.number = std::strtod(plain(json["number"]).c_str(), nullptr);
  if (json.contains("format")) step.blocks = parse_block_format(plain(json["format"]));
  step.strides = json.value("strides", Shape());
  step.offset = json.value("offset", int64_t{0});
  step.terms = json.value("terms", int64_t{0});
  double elements = 1;
  for (const int64_t size : step.shape) elements *= std::max<double>(size, 1);
  if (step.shape.size() > kMostAxes || elements > HostTensor::kMaxElements || step.terms < 0 ||
      step.terms > HostTensor::kMaxElements)
    throw UsageError(
        fmt::format("a step of the shape {:.200} is too large", to_string(step.shape)));
  return step;
}

size_t bytes_of(const Trace& trace) {
  size_t bytes = 1000 * trace.graph.steps.size();
  for (const auto& [name, tensor] : *trace.constants) bytes += tensor.bytes.size();
  return bytes;
}

}  // namespace

size_t Signature::own_arguments() const {
  const auto has_gradient = [](const TracedOutput& output) { return output.gradient.has_value(); };
  return arguments.size() - std::ranges::count_if(outputs, has_gradient);
}

const TracedArgument& Signature::argument(const std::string& argument_name) const {
  const auto found = std::ranges::find(arguments, argument_name, &TracedArgument::name);
  if (found == arguments.end())
    throw UsageError(fmt::format("the reference has no argument \"{:.100}\"", argument_name));
  return *found;
}

Trace::Trace(Json description, std::map<std::string, HostTensor> tensors)
    : document(std::move(description)), constants(std::make_shared<Tensors>(std::move(tensors))) {
  try {
    if (document.at("steps").size() > kMostSteps)
      throw UsageError(fmt::format("it has more than {} steps", kMostSteps));
    for (const Json& step : document.at("steps")) graph.steps.push_back(step_of(step));
    graph.outputs = document.at("outputs").get<Shape>();
    graph.validate();
    graph = reference::with_scaled_terms(graph);
  } catch (const std::exception& error) {
    throw UsageError(fmt::format("the reference's graph cannot be used: {}", error.what()));
  }
}

std::vector<reference::Array> Trace::evaluate(const Inputs& inputs, reference::Evaluator& evaluator,
                                              const reference::StepHook& hook,
                                              const reference::Indices& split) const {
  const auto tensor_of = [&](const Step& step) -> const HostTensor& {
    const auto& tensors = step.op == "input" ? inputs.tensors : *constants;
    const auto found = tensors.find(step.name);
    if (found == tensors.end())
      throw UsageError(fmt::format("the tensor \"{:.100}\" is missing", step.name));
    return found->second;
  };
  const auto leaves = [&](const Step& step) {
    const HostTensor& tensor = tensor_of(step);
    return reference::Operand(tensor.shape.empty() ? Shape{1} : tensor.shape,
                              [&tensor](int64_t first, int64_t stride, std::span<double> values) {
                                read_values(tensor, first, stride, values);
                              });
  };
  // Integers may be codes that the reference unpacks by itself.
  const auto is_narrow = [&](const Step& leaf) {
    const DType dtype = tensor_of(leaf).dtype;
    return dtype >= DType::kFloat8E4M3 && dtype != DType::kBool;
  };
  const std::optional<reference::TensorCore>& core = evaluator.contract().tensor_core;
  const auto is_fp8 = [&](const Step& leaf) {
    const DType dtype = tensor_of(leaf).dtype;
    return dtype == DType::kFloat8E4M3 || dtype == DType::kFloat8E5M2;
  };
  std::optional<reference::Graph> marked;
  if (evaluator.contract().fp8_core) marked = reference::with_fp8_products(graph, is_fp8);
  if (core && core->name.ends_with("fp8"))
    marked = reference::with_wide_products(marked.value_or(graph), is_narrow);
  const reference::Graph& steps = marked ? *marked : graph;
  try {
    return split.empty() ? reference::evaluate_in_tiles(steps, leaves, evaluator, hook)
                         : reference::evaluate(steps, leaves, evaluator, hook, split);
  } catch (const std::logic_error& error) {
    throw UsageError(std::string("the reference cannot be evaluated: ") + error.what());
  }
}

bool Trace::has_step(const Names& ops) const {
  return std::ranges::any_of(
      graph.steps, [&](const Step& step) { return std::ranges::count(ops, step.op) > 0; });
}

std::string Trace::hash() const {
  Hash hash;
  for (const auto& [name, tensor] : *constants) hash.add(tensor.bytes);
  return hash.add(to_text(document)).hex();
}

std::string trace_key(const Signature& signature, const Inputs& inputs) {
  Hash hash;
  for (size_t i = 0; i < signature.own_arguments(); ++i) {
    const auto found = inputs.tensors.find(signature.arguments[i].name);
    if (found == inputs.tensors.end()) continue;
    const HostTensor& tensor = found->second;
    hash.add(found->first + name_of(tensor.dtype) + to_string(tensor.shape));
    if (!is_floating(tensor.dtype) || signature.depends_on_values) hash.add(tensor.bytes);
  }
  return hash.add(to_text(inputs.scalars)).hex();
}

std::shared_ptr<const Trace> Tracer::trace(const Inputs& inputs) const {
  if (inputs.formula.has_value())
    return std::any_cast<std::shared_ptr<const Trace>>(inputs.formula);
  const std::string key = trace_key(signature, inputs);
  const std::lock_guard lock(mutex_);
  if (traces_.contains(key)) return traces_.at(key);
  auto fresh = std::make_shared<const Trace>(code.trace(inputs));
  if (fresh->graph.outputs.size() != signature.outputs.size())
    throw UsageError("on these inputs the reference has another number of results");
  held_bytes_ += bytes_of(*fresh);
  if (held_bytes_ > kMostHeldBytes) {
    traces_.clear();
    held_bytes_ = bytes_of(*fresh);
  }
  return traces_[key] = fresh;
}

// Another graph is another case, and so are other weights inside it.
std::string Tracer::hash(const Inputs& inputs, const std::string& of_inputs) const {
  return Hash().add(of_inputs).add(trace(inputs)->hash()).hex();
}

bool Tracer::is_view(const Inputs& inputs, size_t output) const {
  const reference::Graph& graph = trace(inputs)->graph;
  if (!signature.outputs.at(output).view) return false;
  const Step* step = &graph.steps[graph.outputs[output]];
  while (step->op == "reshape" || step->op == "as_strided") step = &graph.steps[step->args[0]];
  return step->op == "input";
}

std::vector<EditedFormula> Tracer::edits(const Inputs& inputs) const {
  std::vector<EditedFormula> all;
  const std::shared_ptr<const Trace> whole = trace(inputs);
  for (const reference::Edit& edit : reference::small_edits(whole->graph)) {
    all.push_back(
        {edit.description, [whole, edit](const Operands& in) {
           reference::Graph graph = reference::edited(whole->graph, edit);
           if (in.inputs().formula.has_value())
             graph = reference::with_rows(graph, in.op().row_count(in.inputs()));
           return Trace(std::move(graph), whole->constants).evaluate(in.inputs(), in.evaluator());
         }});
  }
  return all;
}

bool Tracer::has_rows(const Inputs& inputs) const {
  if (inputs.formula.has_value()) return true;
  const Names found = reference::row_inputs(trace(inputs)->graph);
  return !found.empty() &&
         std::ranges::all_of(signature.arguments, [&](const TracedArgument& each) {
           // A buffer that is only written is not in the graph.
           const bool is_written =
               std::ranges::count(signature.outputs, each.name, &TracedOutput::written) > 0;
           return each.per_row == (is_written || std::ranges::count(found, each.name) > 0);
         });
}

int64_t Tracer::work_to_prepare(const Inputs& inputs) const {
  constexpr int64_t kForEachStep = 150'000;
  return kForEachStep * (10 + std::ssize(trace(inputs)->graph.steps));
}

std::any Tracer::for_rows(const Inputs& inputs, int64_t count) const {
  std::shared_ptr<const Trace> whole = trace(inputs);
  const reference::Graph& graph = whole->graph;
  if (graph.steps[graph.outputs[0]].shape[0] == count) return whole;
  return std::make_shared<const Trace>(reference::with_rows(graph, count), whole->constants);
}

}  // namespace guardbit::harness
