// The commands that only show things.
#include <fmt/format.h>
#include <iostream>

#include "harness/cli/commands.h"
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

int list_command(const Selection& selection, bool ops) {
  if (ops) {
    for (const std::string& name : selection.op ? Names{*selection.op} : op_names())
      show_op(find_op(name));
  } else {
    const Shard shard = selection.share();
    for (const Case& c : announced_plan({selection}).cases) {
      if (shard.holds(c.id)) std::cout << printable(c.id) << '\n';
    }
  }
  return 0;
}

int doctor_command() {
  std::cout << "guardbit " GUARDBIT_VERSION "\n";
  for (const std::string& kind : kDeviceKinds) {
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
