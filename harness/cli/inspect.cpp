// The commands that only show things.
#include <fmt/format.h>
#include <iostream>

#include "harness/cli/commands.h"
#include "harness/probes/ggml/library.h"
#include "harness/run/worker.h"

namespace guardbit::harness {
namespace {

void show_op(const Op& op) {
  Names arguments;
  for (const Argument& argument : op.arguments) {
    const std::string axes = argument.axes.empty() ? "" : "[" + join(argument.axes, ",") + "]";
    arguments.push_back(argument.name + axes + (argument.optional ? "?" : ""));
  }
  Names outputs;
  for (const OutputSpec& output : op.outputs) outputs.push_back(output.name);
  std::cout << fmt::format("{}({}) -> {}\n  kernel     {}\n  shapes     {}\n  families   {}\n",
                           op.name, join(arguments), join(outputs),
                           op.kernel.empty() ? "yours" : op.kernel, join(op.dimensions),
                           join(op.families));
  if (!op.rounding_points.empty())
    std::cout << fmt::format("  may_round  {}\n", join(op.rounding_points));
  for (const Parameter& parameter : op.parameters) {
    if (parameter.is_required()) {
      std::cout << fmt::format("  argument   {}, a block format\n", parameter.name);
      continue;
    }
    const std::string choices =
        parameter.choices.empty() ? "" : " (" + join(parameter.choices) + ")";
    std::cout << fmt::format("  argument   {} = {}{}\n", parameter.name,
                             plain(parameter.default_value), choices);
  }
}

void show_settings(const Json& settings) {
  for (const auto& [name, value] : settings.items()) {
    if (value.is_object()) {
      show_settings(value);
    } else {
      std::cout << fmt::format("  {:28} {}\n", name, plain(value));
    }
  }
}

}  // namespace

int list_command(const RunOptions& asked, bool ops) {
  const RunOptions options = fitted_to_devices(asked);
  const Selection& selection = options.selection;
  if (ops) {
    for (const std::string& name : selection.op ? Names{*selection.op} : op_names()) {
      const Op& op = find_op(name);
      if (selection.op || op.device_kind.has_value() == options.is_for_ggml) show_op(op);
    }
  } else {
    const Shard shard = selection.share();
    for (const Case& c : announced_plan(options).cases) {
      if (shard.holds(c.id)) std::cout << printable(c.id) << '\n';
    }
  }
  return 0;
}

int judge_nodes_command(const ModelRequest& request) {
  const Json found = judge_nodes(request);
  std::cout << '\n' << to_text(found) << '\n';
  return 0;
}

int doctor_command() {
  std::cout << "guardbit " GUARDBIT_VERSION "\n";
  Names devices = kDeviceKinds;
  try {
    std::cout << "ggml " << printable(ggml_adapter().version()) << '\n';
    for (const ggml::Device& device : ggml_adapter().devices())
      devices.push_back(kGgml + ":" + device.name);
  } catch (const UsageError&) {
    devices.push_back(kGgml + ":CPU");  // Its worker says what is missing.
  }
  for (const std::string& kind : devices) {
    try {
      const DeviceInfo info = Worker(program_path(), kind, {}).device();
      std::cout << fmt::format("\n{}: available; baselines in {}/, as machine {}\n", kind,
                               info.type, info.machine());
      show_settings(
          {{"accumulator", info.tensor_core.value_or("float32")}, {"bfloat16", info.has_bfloat16}});
      show_settings(info.fingerprint);
    } catch (const UsageError& error) {
      std::cout << fmt::format("\n{}: {}\n", kind, error.what());
    }
  }
  return 0;
}

}  // namespace guardbit::harness
