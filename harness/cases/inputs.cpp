#include "harness/cases/inputs.h"

#include <fmt/format.h>
#include <algorithm>
#include <numeric>

#include "harness/base/hash.h"
#include "harness/cases/drawn_inputs.h"
#include "harness/cases/node.h"
#include "harness/cases/quantized_checkpoints.h"
#include "harness/tensors/npy.h"

namespace guardbit::harness {
namespace {

void merge(Inputs& into, Inputs more) {
  for (auto& [name, tensor] : more.tensors) into.tensors[name] = std::move(tensor);
  into.scalars.update(more.scalars);
}

constexpr const char* kStridesKey = "strides";
// It holds a list with the scalars and strides of each earlier call. Their tensors are named as in
// "earlier.0.x".
constexpr const char* kEarlierKey = "earlier";
constexpr std::string_view kEarlierPrefix = "earlier.";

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

Json strides_as_json(const Inputs& inputs) {
  Json strides = Json::object();
  for (const auto& [name, where] : inputs.strides) {
    if (!where.strides.empty())
      strides[name] = {{"strides", where.strides}, {"offset", where.offset}};
  }
  return strides;
}

Inputs with_earlier_calls(const Op& op, Dump dump) {
  const Json calls = parse_json(dump.metadata.extract(kEarlierKey).mapped(), "its earlier calls");
  std::vector<Inputs> earlier;
  for (const Node& node : Node(calls, "its earlier calls").items()) {
    const Members m = node.members({"scalars", "strides"});
    const std::string prefix = fmt::format("{}{}.", kEarlierPrefix, earlier.size());
    Inputs& call = earlier.emplace_back();
    for (const auto& [name, value] : require(node, m, "scalars").members())
      call.scalars[name] = value.json();
    call.strides = parse_strides(to_text(require(node, m, "strides").json()));
    for (auto it = dump.tensors.lower_bound(prefix);
         it != dump.tensors.end() && it->first.starts_with(prefix); it = dump.tensors.erase(it))
      call.tensors[it->first.substr(prefix.size())] = std::move(it->second);
    op.validate(call);
  }
  Inputs inputs = inputs_in(op, dump);
  inputs.earlier = std::move(earlier);
  return inputs;
}

Recipe recipe_of(const Case& c, uint64_t seed) {
  return {parse_dtype(c.dtype),
          c.family,
          c.sizes,
          parameters_of(c),
          reference::Random(seed).fork(c.id),
          c.draw};
}

Inputs before_the_draw(const Case& c, uint64_t seed) {
  const Op& op = op_of(c);
  if (c.given) return complete(op, *c.given, c.arguments);
  if (!c.inputs.empty()) return read_inputs(op, c.inputs, c.arguments);
  Inputs inputs;
  try {
    inputs = op.generate(recipe_of(c, seed));
  } catch (const std::invalid_argument& error) {
    throw UsageError(fmt::format("{}: {}", op.name, error.what()));
  }
  return complete(op, std::move(inputs), Json::object());
}

void read_argument(const Op& op, const std::string& name, const Source& source, Inputs& inputs) {
  if (is_npy(source.file)) return merge(inputs, {{{name, read_npy(source.file)}}});
  if (const std::optional<std::string>& kind = op.argument(name).checkpoint) {
    if (std::optional<Inputs> read = checkpoint_readers().at(*kind)(source.file, source.tensor))
      return merge(inputs, std::move(*read));
  }
  Dump dump = read_dump(source.file, [&](const std::string& tensor) {
    return lowercase(tensor) == lowercase(source.tensor);
  });
  Inputs described = inputs_in(op, {{}, dump.metadata});
  inputs.scalars.update(described.scalars);
  inputs.strides.merge(described.strides);
  if (dump.tensors.empty()) pick("tensor in " + source.file, source.tensor, dump.skipped);
  const auto exact = dump.tensors.find(source.tensor);
  inputs.tensors[name] =
      std::move((exact == dump.tensors.end() ? dump.tensors.begin() : exact)->second);
}

}  // namespace

bool is_named_by(const Op& op, const std::string& tensor) {
  const std::string name = lowercase(tensor.substr(0, tensor.find('.')));
  return tensor.starts_with(kEarlierPrefix) ||
         std::ranges::count(op.outputs, lowercase(tensor), &OutputSpec::name) > 0 ||
         std::ranges::count(op.arguments, name, &Argument::name) > 0;
}

Inputs inputs_in(const Op& op, const Dump& dump) {
  if (dump.metadata.contains(kEarlierKey) && !dump.tensors.empty())
    return with_earlier_calls(op, dump);
  Inputs inputs = op.definition->load(op, dump);
  if (dump.metadata.contains(kStridesKey))
    inputs.strides = parse_strides(dump.metadata.at(kStridesKey));
  return inputs;
}

Tensors outputs_in(const Op& op, const Dump& dump, const std::string& source) {
  Names names;
  for (const auto& [name, tensor] : dump.tensors) names.push_back(name);
  Tensors outputs;
  for (const OutputSpec& spec : op.outputs) {
    if (spec.is_optional && std::ranges::count(names, spec.name, lowercase) == 0) continue;
    outputs.push_back(dump.tensors.at(pick("tensor in " + source, spec.name, names)));
  }
  return outputs;
}

Dump dump_of(const Op& op, const Inputs& inputs, const Tensors& outputs) {
  Dump dump{inputs.tensors, {}};
  for (size_t i = 0; i < std::min(outputs.size(), op.outputs.size()); ++i)
    dump.tensors[op.outputs[i].name] = outputs[i];
  if (!inputs.tensors.empty()) op.definition->store(inputs, dump);
  if (const Json strides = strides_as_json(inputs); !strides.empty())
    dump.metadata[kStridesKey] = to_text(strides);
  Json calls;
  for (const Inputs& call : inputs.earlier) {
    for (const auto& [name, tensor] : call.tensors)
      dump.tensors[fmt::format("{}{}.{}", kEarlierPrefix, calls.size(), name)] = tensor;
    calls.push_back({{"scalars", call.scalars}, {"strides", strides_as_json(call)}});
  }
  if (!calls.is_null()) dump.metadata[kEarlierKey] = to_text(calls);
  return dump;
}

Json parameters_of(const Case& c) {
  Json parameters = Json::object();
  for (const Parameter& parameter : op_of(c).parameters)
    parameters[parameter.name] = parameter.default_value;
  parameters.update(c.arguments);
  return parameters;
}

Sizes size_multiples(const Case& c) {
  Sizes all;
  for (const auto& [name, size] : c.sizes) all[name] = 1;
  for (const Parameter& parameter : op_of(c).parameters) {
    // Given inputs bring their own format.
    const std::string format =
        parameter.multiples ? plain(parameters_of(c).at(parameter.name)) : "";
    if (format.empty()) continue;
    for (const auto& [name, multiple] : parameter.multiples(format))
      all[name] = std::lcm(all.at(name), multiple);
  }
  return all;
}

Inputs complete(const Op& op, Inputs inputs, const Json& scalars) {
  inputs.scalars.update(scalars);
  for (const Argument& argument : op.arguments) {
    if (!argument.default_value.is_null())
      inputs.scalars.emplace(argument.name, argument.default_value);
    const Json path = inputs.scalars.value(argument.name, Json());
    if (argument.kind == Kind::kObject && path.is_string()) {
      merge(inputs, *checkpoint_readers().at(*argument.checkpoint)(path.get<std::string>(), ""));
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
                           return is_named_by(op, tensor);
                         }));
    } else {
      read_argument(op, name, source, inputs);
    }
  }
  inputs = complete(op, std::move(inputs), scalars);
  for (const auto& [name, source] : sources) {
    if (name != "*") require_fitting(op.argument(name), source, inputs);
  }
  return inputs;
}

Inputs make_inputs(const Case& c, uint64_t seed) {
  if (!c.draw) return before_the_draw(c, seed);
  const Op& op = op_of(c);
  Inputs inputs = with_draw(op, before_the_draw(c, seed), *c.draw);
  if (c.is_generated()) op.definition->require_in_range(inputs, recipe_of(c, seed));
  if (c.draw->follows_usual_call) {
    Case usual = c;
    usual.draw = Draw{.infers = c.draw->infers, .layouts = c.draw->layouts};
    inputs.earlier = {with_draw(op, before_the_draw(usual, seed), *usual.draw)};
  }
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
