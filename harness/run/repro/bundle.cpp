#include "harness/run/repro/bundle.h"

#include <fmt/format.h>

#include "harness/base/hash.h"
#include "harness/cases/inputs.h"
#include "harness/cases/node.h"
#include "harness/cases/supports.h"
#include "harness/ops/argument_layout.h"
#include "harness/ops/traced/op.h"

namespace guardbit::harness {
namespace {

// Adding a key keeps the version. Any other change raises it, and read_bundle converts older files.
constexpr int kFormatVersion = 1;
constexpr const char* kKey = "guardbit";

// A flipped bit in a tensor or a scalar would otherwise pass for other inputs.
std::string checksum_of(const Dump& dump) {
  Hash hash;
  for (const auto& [name, tensor] : dump.tensors)
    hash.add(name + name_of(tensor.dtype) + to_string(tensor.shape)).add(tensor.bytes);
  for (const auto& [name, text] : dump.metadata) {
    if (name != kKey) hash.add(name).add(text);
  }
  return hash.hex();
}

Bundle unpack(const Dump& dump, const std::string& source) {
  if (!dump.metadata.contains(kKey))
    throw UsageError("it is a dump, not a bundle; `guardbit check` judges dumps");
  const Json document = parse_json(dump.metadata.at(kKey), "its description");
  require_format_version(document, kFormatVersion, "its description");
  if (document.at("checksum") != checksum_of(dump))
    throw UsageError("it is damaged: its inputs or outputs are not those that it was written with");

  Bundle bundle;
  Result& result = bundle.failure.result = document.at("result");
  if (result.findings.empty()) throw UsageError("it describes no failure");
  Case& c = bundle.failure.c;
  c.op = result.op;
  c.own_op = traced_op_in(dump);
  const Op& op = op_of(c);
  c.id = result.id;
  c.file = source;
  c.name = "repro";
  c.op = result.op = op.name;
  c.kernel = result.kernel;
  c.substituted = true;
  c.is_user_kernel = result.shared_process;
  if (op.device_kind) c.devices = {*op.device_kind};
  amend(c, Node(document.at("case"), "its case"));

  Inputs inputs = inputs_in(op, dump);
  op.validate(inputs);
  if (c.layout != "contiguous") inputs.strides.clear();  // They follow from the layout.
  for (const auto& [name, tensor] : inputs.tensors) {
    if (inputs.strides.contains(name)) extent_of(tensor.shape, inputs.strides[name]);
  }
  c.given = std::make_shared<Inputs>(std::move(inputs));
  for (const OutputSpec& spec : op.outputs) {
    if (dump.tensors.contains(spec.name))
      bundle.failure.outputs.push_back(dump.tensors.at(spec.name));
  }
  bundle.settings = {.device = result.device,
                     .info = document.at("device"),
                     .seed = document.at("seed"),
                     .supports = document.at("supports"),
                     .origin = document.at("origin"),
                     .libraries = document.at("libraries")};
  static_cast<void>(Supports(Node(bundle.settings.supports, "its kernel's limits"), op));
  return bundle;
}

}  // namespace

Inputs inputs_as_laid_out(const Case& c) {
  Inputs inputs = *c.given;
  if (c.layout == "contiguous" || op_of(c).device_kind) return inputs;
  for (const auto& [name, tensor] : inputs.tensors)
    inputs.strides[name] = strides_for(op_of(c), name, tensor.shape, c.layout);
  return inputs;
}

void write_bundle(const Bundle& bundle, const std::filesystem::path& file) {
  const auto& [c, outputs, result] = bundle.failure;
  const Op& op = op_of(c);
  Inputs inputs = inputs_as_laid_out(c);
  // With these in its metadata, a bundle is also a dump that `guardbit check` judges rightly.
  for (const auto& [name, usual] : op.meaningful_options.items()) {
    if (result.behaviour.options.contains(name))
      inputs.scalars[name] = result.behaviour.options[name];
  }
  Names libraries;
  for (const std::filesystem::path library : bundle.settings.libraries)
    libraries.push_back(library.filename());
  Result stored = result;
  stored.device = bundle.settings.device;

  Dump dump = dump_of(op, inputs, outputs);
  dump.metadata[kKey] = to_text({{"format_version", kFormatVersion},
                                 {"written_by", GUARDBIT_VERSION},
                                 {"checksum", checksum_of(dump)},
                                 {"case", settings_of(c)},
                                 {"result", stored},
                                 {"device", bundle.settings.info},
                                 {"seed", bundle.settings.seed},
                                 {"supports", bundle.settings.supports},
                                 {"origin", bundle.settings.origin},
                                 {"libraries", libraries}});
  write_dump(dump, file);
}

Bundle read_bundle(const std::filesystem::path& file) {
  const Dump dump = read_dump(file);
  try {
    return unpack(dump, file);
  } catch (const std::exception& error) {
    throw UsageError(
        fmt::format("cannot open the bundle {}: {}", file.string(), message_of(error)));
  }
}

}  // namespace guardbit::harness
