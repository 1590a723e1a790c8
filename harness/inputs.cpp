#include "harness/inputs.h"

#include <algorithm>
#include <format>

#include "harness/hash.h"
#include "harness/torch_tensor.h"

namespace guardbit::harness {
namespace {

void merge(Inputs& into, Inputs more) {
  for (auto& [name, tensor] : more.tensors) into.tensors[name] = std::move(tensor);
  into.scalars.update(more.scalars);
}

// Metadata often holds more than arguments ("format": "pt"), so unknown keys are passed over.
void add_metadata(const Op& op, const TensorFile& file, Inputs& inputs) {
  for (const auto& [key, text] : file.metadata) {
    const std::string name = lowercase(key);
    const auto argument = std::ranges::find(op.arguments, name, &Argument::name);
    if (argument != op.arguments.end() ? !argument->is_tensor()
                                       : op.meaningful_options.contains(name)) {
      inputs.scalars[name] = parse_scalar(text);
    }
  }
}

// An unknown tensor is an error: a misspelt "bias" would otherwise be judged as no bias.
void add_dump(const Op& op, const TensorFile& file, Inputs& inputs) {
  for (const auto& [key, tensor] : file.tensors) {
    if (std::ranges::count(op.outputs, lowercase(key), &OutputSpec::name) > 0) continue;
    const Argument& argument = op.argument(key);
    const std::string name = argument.name + key.substr(argument.name.size());
    if (argument.kind == Kind::kInteger && tensor.numel() == 1 && !tensor.is_floating_point()) {
      inputs.scalars[name] = tensor.item<int64_t>();
    } else {
      inputs.tensors[name] = to_host(tensor);
    }
  }
}

}  // namespace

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

Inputs read_inputs(const Op& op, const Sources& sources, const Json& scalars) {
  Inputs inputs;
  std::map<std::string, TensorFile> files;
  for (const auto& [name, source] : sources) {
    if (name != "*" && op.argument(name).load != nullptr) {
      merge(inputs, op.argument(name).load(source.file, source.tensor));
      continue;
    }
    if (!files.contains(source.file)) {
      add_metadata(op, files[source.file] = read_safetensors(source.file), inputs);
    }
    if (name == "*") {
      add_dump(op, files[source.file], inputs);
    } else {
      inputs.tensors[name] = to_host(find_tensor(files[source.file], source.tensor, source.file));
    }
  }
  inputs.scalars.update(scalars);
  for (const Argument& argument : op.arguments) {
    // An object may be given as the path of its checkpoint.
    const Json path = inputs.scalars.value(argument.name, Json());
    if (argument.kind == Kind::kObject && path.is_string()) {
      merge(inputs, argument.load(path.get<std::string>(), ""));
    }
  }
  op.validate(inputs);
  return inputs;
}

std::vector<HostTensor> read_outputs(const Op& op, const std::filesystem::path& file) {
  const TensorFile contents = read_safetensors(file);
  if (op.outputs.size() == 1 && contents.tensors.size() == 1) {
    return {to_host(contents.tensors.begin()->second)};
  }
  std::vector<HostTensor> outputs;
  outputs.reserve(op.outputs.size());
  for (const OutputSpec& spec : op.outputs)
    outputs.push_back(to_host(find_tensor(contents, spec.name, file)));
  return outputs;
}

Inputs make_inputs(const Case& c, uint64_t seed) {
  const Op& op = find_op(c.op);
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
