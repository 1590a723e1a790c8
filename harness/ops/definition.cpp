// How a dump holds the arguments of an op whose formula is in code: by their names.
#include <fmt/format.h>
#include <algorithm>

#include "harness/ops/op.h"

namespace guardbit::harness {
namespace {

// Metadata often holds more than arguments ("format": "pt"), so an unknown key is passed over,
// unless it is a misspelt option: that would be judged as if it had its default.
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

void Definition::store(const Inputs& inputs, Dump& dump) const {
  for (const auto& [name, value] : inputs.scalars.items()) dump.metadata[name] = plain(value);
}

Inputs Definition::load(const Op& op, const Dump& dump) const {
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
      throw UsageError(fmt::format("{} takes no tensor named \"{:.200}\"", op.name, key));
    }
  }
  return inputs;
}

}  // namespace guardbit::harness
