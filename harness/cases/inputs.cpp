#include "harness/cases/inputs.h"

#include <algorithm>
#include <format>

#include "harness/base/hash.h"
#include "harness/cases/node.h"
#include "harness/ops/traced/op.h"
#include "harness/probes/torch/tensor.h"
#include "harness/tensors/npy.h"

namespace guardbit::harness {
namespace {

void merge(Inputs& into, Inputs more) {
  for (auto& [name, tensor] : more.tensors) into.tensors[name] = std::move(tensor);
  into.scalars.update(more.scalars);
}

constexpr const char* kStridesKey = "strides";

std::map<std::string, Strides> parse_strides(const std::string& text) {
  const Json all = parse_json(text, "the metadata \"strides\"");
  std::map<std::string, Strides> strides;
  for (const auto& [name, node] : Node(all, "the metadata \"strides\"").members()) {
    const Members m = node.members({"strides", "offset"});
    constexpr int64_t kLargest = int64_t{1} << 40;
    for (const Node& stride : require(node, m, "strides").items())
      strides[name].strides.push_back(stride.integer(0, kLargest));
    strides[name].offset = require(node, m, "offset").integer(0, kLargest);
  }
  return strides;
}

// Metadata often holds more than arguments ("format": "pt"), so an unknown key is passed over,
// unless it is a mistake for an option: that would be judged as if it had its default.
void add_metadata(const Op& op, const std::map<std::string, std::string>& metadata,
                  Inputs& inputs) {
  for (const auto& [key, text] : metadata) {
    const std::string name = lowercase(key);
    const auto argument = std::ranges::find(op.arguments, name, &Argument::name);
    if (argument != op.arguments.end() ? !argument->is_tensor()
                                       : op.meaningful_options.contains(name)) {
      inputs.scalars[name] = parse_scalar(text);
      continue;
    }
    if (name == kStridesKey) inputs.strides = parse_strides(text);
    for (const auto& [option, usual] : op.meaningful_options.items()) {
      if (option.size() > 5 && edit_distance(name.substr(0, 100), option) <= 2)
        pick("option in the metadata", key, {option});
    }
  }
}

// A misspelt "bias" must not be judged as no bias.
void refuse_misnamed(const Op& op, const Dump& dump) {
  for (const std::string& key : dump.skipped) {
    const std::string name = lowercase(key.substr(0, 200));
    for (const Argument& argument : op.arguments) {
      const size_t distance = edit_distance(name, argument.name);
      const bool is_absent = argument.optional && !dump.tensors.contains(argument.name);
      if ((distance <= 2 && 2 * distance <= name.size()) ||
          (is_absent && (argument.name.starts_with(name) || name.ends_with(argument.name))))
        pick("argument of " + op.name, key, {argument.name});
    }
  }
}

}  // namespace

bool is_named_by(const Op& op, const std::string& tensor) {
  const std::string name = lowercase(tensor.substr(0, tensor.find('.')));
  return std::ranges::count(op.outputs, lowercase(tensor), &OutputSpec::name) > 0 ||
         std::ranges::count(op.arguments, name, &Argument::name) > 0;
}

Json parse_scalar(const std::string& text) {
  std::string json = lowercase(text);
  if (json == "none") return nullptr;
  if (json.starts_with("torch.size(") && json.ends_with(")")) {
    json = json.substr(json.find('(') + 1, json.size() - json.find('(') - 2);
  }
  std::ranges::replace(json, '(', '[');
  std::ranges::replace(json, ')', ']');
  const auto shallow = [](int depth, Json::parse_event_t, const Json&) { return depth < 4; };
  const Json value = Json::parse(json, shallow, /*allow_exceptions=*/false);
  return value.is_discarded() ? Json(text) : value;
}

Inputs inputs_in(const Op& op, const Dump& dump) {
  if (op.tracer) {
    Inputs inputs = traced_inputs_in(op.tracer->signature, dump);
    if (dump.metadata.contains(kStridesKey))
      inputs.strides = parse_strides(dump.metadata.at(kStridesKey));
    return inputs;
  }
  refuse_misnamed(op, dump);
  Inputs inputs;
  add_metadata(op, dump.metadata, inputs);
  for (const auto& [key, tensor] : dump.tensors) {
    if (std::ranges::count(op.outputs, lowercase(key), &OutputSpec::name) > 0) continue;
    const Argument& argument = op.argument(key);
    const std::string name = argument.name + key.substr(argument.name.size());
    if (argument.kind == Kind::kInteger && tensor.size() == 1 && !is_floating(tensor.dtype)) {
      inputs.scalars[name] = static_cast<int64_t>(std::clamp(tensor.at(0), -0x1p62, 0x1p62));
    } else if (argument.kind == Kind::kNumber && tensor.size() == 1) {
      inputs.scalars[name] = tensor.at(0);
    } else if (argument.is_tensor() ? name == argument.name : argument.kind == Kind::kObject) {
      inputs.tensors[name] = tensor;
    } else {
      throw UsageError(std::format("{} takes no tensor named \"{:.200}\"", op.name, key));
    }
  }
  return inputs;
}

Tensors outputs_in(const Op& op, const Dump& dump, const std::string& source) {
  Names names;
  for (const auto& [name, tensor] : dump.tensors) names.push_back(name);
  Tensors outputs;
  for (const OutputSpec& spec : op.outputs)
    outputs.push_back(dump.tensors.at(pick("tensor in " + source, spec.name, names)));
  return outputs;
}

Dump dump_of(const Op& op, const Inputs& inputs, const Tensors& outputs) {
  Dump dump{inputs.tensors, {}};
  for (size_t i = 0; i < std::min(outputs.size(), op.outputs.size()); ++i)
    dump.tensors[op.outputs[i].name] = outputs[i];
  if (!op.tracer) {
    for (const auto& [name, value] : inputs.scalars.items()) dump.metadata[name] = plain(value);
  } else if (!inputs.tensors.empty()) {
    store_graph(op, inputs, dump);
  }
  Json strides;
  for (const auto& [name, where] : inputs.strides) {
    if (!where.strides.empty())
      strides[name] = {{"strides", where.strides}, {"offset", where.offset}};
  }
  if (!strides.is_null()) dump.metadata[kStridesKey] = to_text(strides);
  return dump;
}

Inputs complete(const Op& op, Inputs inputs, const Json& scalars) {
  inputs.scalars.update(scalars);
  for (const Argument& argument : op.arguments) {
    const Json path = inputs.scalars.value(argument.name, Json());
    if (argument.kind == Kind::kObject && path.is_string()) {
      merge(inputs, argument.load(path.get<std::string>(), ""));
    }
  }
  op.validate(inputs);
  return inputs;
}

Inputs read_inputs(const Op& op, const Sources& sources, const Json& scalars) {
  Inputs inputs;
  for (const auto& [name, source] : sources) {
    if (name == "*") {
      inputs = inputs_in(op, read_dump(source.file, [&](const std::string& tensor) {
                           return op.tracer || is_named_by(op, tensor);
                         }));
    } else if (op.argument(name).load != nullptr && !is_npy(source.file)) {
      merge(inputs, op.argument(name).load(source.file, source.tensor));
    } else if (is_npy(source.file)) {
      inputs.tensors[name] = read_npy(source.file);
    } else {
      const TensorFile file = read_safetensors(source.file, [&](const std::string& tensor) {
        return lowercase(tensor) == lowercase(source.tensor);
      });
      add_metadata(op, file.metadata, inputs);
      inputs.tensors[name] = to_host(find_tensor(file, source.tensor, source.file));
    }
  }
  return complete(op, std::move(inputs), scalars);
}

Inputs make_inputs(const Case& c, uint64_t seed) {
  const Op& op = op_of(c);
  if (c.given) return complete(op, *c.given, c.arguments);
  if (!c.inputs.empty()) return read_inputs(op, c.inputs, c.arguments);
  Json parameters = Json::object();
  for (const Parameter& parameter : op.parameters)
    parameters[parameter.name] = parameter.default_value;
  parameters.update(c.arguments);
  Inputs inputs = op.generate(
      {parse_dtype(c.dtype), c.family, c.sizes, parameters, reference::Random(seed).fork(c.id)});
  op.validate(inputs);
  return inputs;
}

std::string hash_of(const Inputs& inputs) {
  Hash hash;
  for (const auto& [name, tensor] : inputs.tensors) {
    hash.add(name + name_of(tensor.dtype) + to_string(tensor.shape)).add(tensor.bytes);
  }
  return hash.add(to_text(inputs.scalars)).hex();
}

}  // namespace guardbit::harness
