#include "harness/api.h"

#include <algorithm>
#include <format>

#include "harness/cases/inputs.h"
#include "harness/cases/node.h"
#include "harness/cases/supports.h"
#include "harness/cases/variations.h"
#include "harness/ops/traced/tracer.h"
#include "harness/probes/exit_guard.h"
#include "harness/probes/torch/caller_state.h"
#include "harness/probes/torch/gradients.h"
#include "harness/probes/torch/shared_memory.h"
#include "harness/probes/torch/tensor.h"
#include "harness/results/coverage.h"
#include "harness/run/repro/replay.h"
#include "harness/run/stored_baselines.h"
#include "harness/verdict/judge.h"
#include "reports/overview.h"
#include "reports/terminal.h"

namespace guardbit::harness {
namespace {

// An offset matters through its low bits; the memory before it need not be made again.
constexpr int64_t kLargestOffset = 1 << 20;

Json scalar_of(const c10::IValue& value, const Argument& argument) {
  if (value.isInt() && argument.kind == Kind::kDType)
    return name_of(from_torch(value.toScalarType()));
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return value.toInt();
  if (value.isDouble()) return value.toDouble();
  if (value.isString()) return value.toStringRef();
  if (value.isIntList()) return value.toIntVector();
  throw UsageError(
      std::format("the argument \"{}\" cannot be a {}", argument.name, value.tagKind()));
}

Inputs inputs_from(const Op& op, const std::vector<c10::IValue>& values) {
  if (values.size() > op.arguments.size()) {
    throw UsageError(std::format("{} takes {}, not {}", op.name,
                                 counted(std::ssize(op.arguments), "argument"), values.size()));
  }
  Inputs inputs;
  for (size_t i = 0; i < values.size(); ++i) {
    const Argument& argument = op.arguments[i];
    if (values[i].isNone()) continue;
    if (!argument.is_tensor()) {
      inputs.scalars[argument.name] = scalar_of(values[i], argument);
      continue;
    }
    if (!values[i].isTensor())
      throw UsageError(
          std::format("{}: the argument \"{}\" must be a tensor", op.name, argument.name));
    const at::Tensor& tensor = values[i].toTensor();
    inputs.tensors[argument.name] = to_host(tensor);
    if (!tensor.is_contiguous() || tensor.storage_offset() != 0)
      inputs.strides[argument.name] = {tensor.strides().vec(),
                                       tensor.storage_offset() % kLargestOffset};
  }
  return complete(op, std::move(inputs), Json::object());
}

std::string device_of(const VerifyOptions& options) {
  const auto tensor = std::ranges::find_if(options.inputs, &c10::IValue::isTensor);
  return canonical_device(options.device.value_or(
      tensor == options.inputs.end() ? "cpu" : tensor->toTensor().device().str()));
}

bool is_nightly(const VerifyOptions& options) {
  return pick("tier", options.tier, kTiers) == "nightly";
}

Case case_of_inputs(const Op& op, const std::string& kernel, const VerifyOptions& options) {
  Case c;
  c.name = "given";
  c.op = op.name;
  c.traced = options.traced;
  c.kernel = kernel;
  c.is_user_kernel = true;
  c.given = std::make_shared<Inputs>(inputs_from(op, options.inputs));
  c.dtype = name_of(op.working_dtype(*c.given, Json::object()));
  const auto is_theirs = [&](const std::string& dtype) {
    return name_of(parse_dtype(dtype)) == c.dtype;
  };
  if (!std::ranges::all_of(options.dtypes, is_theirs))
    throw UsageError(std::format("the inputs are {}, not {}", c.dtype, join(options.dtypes)));
  return c;
}

std::vector<Case> default_cases(const Op& op, const std::string& kernel, const DeviceInfo& device,
                                const VerifyOptions& options) {
  const bool nightly = is_nightly(options);
  std::vector<Case> cases;
  std::ranges::copy_if(bundled_cases(), std::back_inserter(cases), [&](const Case& c) {
    return c.op == op.name && (nightly || c.tier == "quick") && c.runs_on(device.kind);
  });
  const Supports supports(Node(options.supports, "supports"), op);
  cases = supports.fit(for_user_kernel(keep_dtypes(std::move(cases), options.dtypes), kernel));
  if (cases.empty()) throw UsageError(std::format("no case of {} is within these limits", op.name));
  return cases;
}

// Other calls may share a folder of baselines, so those that no case has fail only its owner.
void account_for_baselines(const VerifyOptions& options, const DeviceInfo& device, Run& run) {
  if (!options.baselines || run.seed != kDefaultSeed) return;
  const std::string& op = options.find_op().name;
  StoredBaselines stored =
      options.owns_baselines
          ? read_all_baselines(*options.baselines, device.type)
          : read_baselines(baseline_path(*options.baselines, device.type, op)).cases;
  Part part;
  part.device_type = device.type;
  for (const Result& result : run.results) {
    if (is_no_longer_judged(result, stored)) part.unreached.push_back(result.id);
    stored.erase(result.id);
  }
  std::erase_if(stored, [&](const auto& entry) {
    const bool only_nightly =
        entry.first.find("/nonfinite/") != std::string::npos && options.traced;
    return only_nightly ||
           !is_selected(entry.first, entry.second, is_nightly(options), options.dtypes);
  });
  if (options.owns_baselines) {
    for (const auto& [id, baseline] : stored) part.unreached.push_back(id);
  } else if (!stored.empty()) {
    run.not_judged.push_back(std::format("{} of {} that this call has no case for",
                                         counted(std::ssize(stored), "baseline"), op));
  }
  run.coverage["parts"].push_back(part);
}

Report run_cases(std::vector<Case> cases, const VerifyOptions& options, RunSettings settings,
                 const Invoker& invoke, std::vector<Result> left_out = {}) {
  for (Case& c : cases) amend(c, Node(options.settings, "guardbit"));
  cases = renamed(std::move(cases));
  Supports(Node(options.supports, "supports"), options.find_op()).limit_invariances(cases);
  settings.seed = options.seed;
  settings.baselines = options.baselines;
  settings.out = options.out;
  settings.allow_new = options.allow_new;
  settings.time = std::make_shared<FollowUpTime>(options.shrink_seconds);
  settings.supports = options.supports;

  Report report{
      {options.seed, {{settings.device, settings.info}}, {}, options.baselines.value_or("")}, ""};
  Runner runner(invoke, settings, cases);
  for (const Case& c : cases) {
    const Result& result = report.run.results.emplace_back(runner.run(c));
    if (result.status == Status::kError) throw UsageError(result.findings[0].message);
  }
  report.looser_contract = runner.name_looser_contracts(report.run.results);
  require_something_judged(report.run.results);
  for (Result& result : left_out) {
    result.device = settings.device;
    report.run.results.push_back(std::move(result));
  }
  account_for_baselines(options, settings.info, report.run);
  report.text = reports::describe(report.run);
  return report;
}

// Whether the op only moves its input's elements into this output, so that a view is a right
// result.
bool is_view_of_input(const Case& c, size_t output, const at::Tensor& result) {
  const Op& op = op_of(c);
  if (!op.tracer) {
    return op.arguments[0].kind == Kind::kAnyFloat && !op.written &&
           c.given->tensors.at(op.arguments[0].name).dtype == from_torch(result.scalar_type());
  }
  const reference::Graph& graph = op.tracer->trace(*c.given)->graph;
  if (output >= graph.outputs.size() || !op.tracer->signature.outputs[output].view) return false;
  const reference::Step* step = &graph.steps[graph.outputs[output]];
  while (step->op == "reshape" || step->op == "as_strided") step = &graph.steps[step->args[0]];
  return step->op == "input";
}

// A kernel that worked in place has left its result where the reference would read the input.
void require_inputs_intact(const std::vector<at::Tensor>& outputs, const Case& c,
                           const std::vector<c10::IValue>& inputs) {
  for (size_t n = 0; n < outputs.size(); ++n) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].isTensor() || !share_memory(outputs[n], inputs[i].toTensor()) ||
          is_view_of_input(c, n, outputs[n]))
        continue;
      throw UsageError(std::format(
          "the output is the input \"{}\", or shares memory with it, so what the kernel was given "
          "is lost; pass a clone from before the call",
          op_of(c).arguments[i].name));
    }
  }
}

}  // namespace

bool Report::passed() const { return reports::verdict_of(run).exit_status == 0; }

Report verify_kernel(const std::string& name, const VerifyOptions& options, const Kernel* kernel) {
  const CallerState caller;
  const ExitGuard guard(name);
  const Op& op = options.find_op();
  is_nightly(options);  // Refuses an unknown tier.
  const Kernel found = caller.applied_to(kernel != nullptr ? *kernel : find_kernel(name, op));
  // A case's option that the kernel lacks is left out, but the caller's own must exist.
  Case asked;
  asked.op = op.name;
  asked.traced = options.traced;
  amend(asked, Node(options.settings, "guardbit"));
  Names known;
  for (const auto& [option, value] : found.defaults.items()) known.push_back(option);
  for (const auto& [option, value] : asked.options.items())
    pick("option of " + name, option, known);

  const std::unique_ptr<Device> device = borrow_device(device_of(options));
  const RunSettings settings{.device = device_of(options),
                             .info = device->info(),
                             .origin = kernel != nullptr ? Origin::kCallable : Origin::kNamed};
  const Invoker invoke = [&](const Case& c) { return verify(c, *device, options.seed, &found); };
  if (options.inputs.empty() && !options.traced)
    return run_cases(default_cases(op, name, settings.info, options), options, settings, invoke);
  const Case given = case_of_inputs(op, name, options);
  if (!options.traced) return run_cases({given}, options, settings, invoke);
  auto [cases, left_out] = vary(given, options.supports, options.tier, options.seed);
  std::erase_if(cases, [&](const Case& c) { return !c.runs_on(settings.info.kind); });
  cases.insert(cases.begin(), given);
  return run_cases(std::move(cases), options, settings, invoke, std::move(left_out));
}

Report judge_tensors(const std::vector<at::Tensor>& outputs, const VerifyOptions& options) {
  const CallerState caller;
  const Op& op = options.find_op();
  const Case given = case_of_inputs(op, "the given outputs", options);
  require_inputs_intact(outputs, given, options.inputs);
  Tensors got;
  for (const at::Tensor& output : op.tracer ? as_held(op.tracer->signature, outputs) : outputs)
    got.push_back(to_host(output));
  const RunSettings settings{.device = device_of(options),
                             .info = borrow_device(device_of(options))->info(),
                             .origin = Origin::kNone};
  return run_cases({given}, options, settings,
                   [&](const Case& c) { return judge_outputs(c, got, settings.info.tensor_core); });
}

Report reproduce(const std::filesystem::path& file, const std::optional<std::string>& name,
                 const std::optional<std::string>& device_name,
                 const std::function<Kernel(const Op&)>& make_kernel) {
  const CallerState caller;
  const Bundle bundle = read_bundle(file);
  Replay outcome;
  if (!name && bundle.settings.origin != Origin::kNamed) {
    outcome = replay_stored(bundle);
  } else {
    const Op& op = op_of(bundle.failure.c);
    const std::string kernel_name = name.value_or(bundle.failure.c.kernel);
    const ExitGuard guard(kernel_name);
    const Kernel kernel =
        caller.applied_to(make_kernel ? make_kernel(op) : find_kernel(kernel_name, op));
    const std::string where = canonical_device(
        device_name.value_or(bundle.settings.device.empty() ? "cpu" : bundle.settings.device));
    const std::unique_ptr<Device> device = borrow_device(where);
    outcome = replay(bundle, kernel_name,
                     [&](const Case& c) { return verify(c, *device, kDefaultSeed, &kernel); },
                     {.device = where, .info = device->info()});
  }
  if (outcome.now.result.status == Status::kWrong) outcome.now.result.bundle = file;
  return {{bundle.settings.seed, {}, {outcome.now.result}, ""}, outcome.text};
}

}  // namespace guardbit::harness
