#include "harness/run/repro/replay.h"

#include <fmt/format.h>
#include <algorithm>

#include "harness/run/plan.h"
#include "reports/terminal.h"

namespace guardbit::harness {
namespace {

void add_differences(const Json& then, const Json& now, Names& lines) {
  const Json before = then.is_object() ? then.flatten() : Json::object();
  const Json after = now.is_object() ? now.flatten() : Json::object();
  Json all = before;
  all.update(after);
  for (const auto& [path, ignored] : all.items()) {
    const auto text = [&](const Json& side) {
      return side.contains(path) ? plain(side[path]) : "none";
    };
    if (!path.empty() && text(before) != text(after))
      lines.push_back(
          fmt::format("{}: {} → {}", path.substr(path.rfind('/') + 1), text(before), text(after)));
  }
}

std::string verdict(const Failure& then, const Failure& now) {
  const std::string& check = then.result.findings[0].check;
  if (now.result.status != Status::kWrong)
    return fmt::format("Does not reproduce: `{}` failed in the bundle, and all checks pass here.",
                       check);
  if (std::ranges::count(now.result.findings, check, &Finding::check) == 0)
    return fmt::format("Fails in another way: `{}` failed in the bundle, and `{}` fails here.",
                       check, now.result.findings[0].check);
  if (then.outputs.empty() || now.outputs.empty())
    return fmt::format("Reproduces: `{}` fails again.", check);
  const bool same =
      std::ranges::equal(then.outputs, now.outputs, {}, &HostTensor::bytes, &HostTensor::bytes);
  return fmt::format("Reproduces: `{}` fails again, with {} bits.", check,
                     same ? "the same" : "other");
}

}  // namespace

Replay replay(const Bundle& bundle, const std::string& kernel, const Invoker& invoke,
              const RunSettings& here) {
  const ScratchFolder scratch;
  Case c = plan({.cases = std::vector{bundle.failure.c}, .kernel = kernel}).cases.at(0);
  c.extras = {.explain = true, .outputs_file = scratch / "outputs.safetensors"};
  Result result = invoke(c);
  result.device = here.device;
  if (result.status == Status::kError) throw UsageError(result.findings[0].message);
  if (result.status == Status::kInconclusive)
    throw UsageError("guardbit could not tell: " + result.findings[0].message);
  if (result.status == Status::kSkipped)
    throw UsageError("the bundle cannot be run: " + result.notes[0]);

  const auto environment = [](const Result& of, const RunSettings& on) {
    return Json{{"kernel", of.kernel},
                {"device", on.device},
                {"machine", on.info.fingerprint},
                {"options", of.behaviour.options}};
  };
  Names differences;
  add_differences(environment(bundle.failure.result, bundle.settings), environment(result, here),
                  differences);
  Replay outcome{failure_of(c, kDefaultSeed, result), reports::describe(result)};
  outcome.text += printable(fmt::format(
      "\n{}\n{}\n", verdict(bundle.failure, outcome.now),
      differences.empty() ? "The kernel's name and the environment are the bundle's."
                          : "What differs from the bundle:\n  " + join(differences, "\n  ")));
  return outcome;
}

Replay replay_stored(const Bundle& bundle) {
  Failure now = bundle.failure;
  Case c = now.c;
  c.extras.explain = true;
  if (!now.outputs.empty())
    now.result = judge_outputs(c, now.outputs, bundle.settings.info.tensor_core);
  if (now.result.status == Status::kInconclusive)
    throw UsageError("guardbit could not tell: " + now.result.findings[0].message);
  // A fault in what the call did leaves no trace in its outputs.
  if (now.outputs.empty() || now.result.status != Status::kWrong) {
    throw UsageError(fmt::format(
        "only the kernel can show this `{}` failure again: give it with --load and --kernel",
        bundle.failure.result.findings[0].check));
  }
  now.result.shrunk = bundle.failure.result.shrunk;
  return {
      now,
      reports::describe(now.result) +
          "\nNo kernel was run: the bundle's own outputs were judged, and they fail. To run one, "
          "give it with --kernel, and --load.\n"};
}

}  // namespace guardbit::harness
