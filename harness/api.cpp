#include "harness/api.h"

#include <algorithm>
#include <format>
#include <sstream>

#include "harness/checks/vacuous.h"
#include "harness/inputs.h"
#include "harness/judge.h"
#include "harness/node.h"
#include "harness/repro/replay.h"
#include "harness/supports.h"
#include "harness/torch_tensor.h"
#include "harness/traced/call.h"
#include "harness/traced/cases.h"
#include "harness/traced/tracer.h"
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

Case case_of_inputs(const Op& op, const std::string& kernel, const VerifyOptions& options) {
  Case c;
  c.name = "given";
  c.op = op.name;
  c.traced = options.traced;
  c.kernel = kernel;
  c.guest = true;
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
  const bool nightly = pick("tier", options.tier, kTiers) == "nightly";
  static const std::vector<Case> all = load_cases({bundled("cases")});
  std::vector<Case> cases;
  std::ranges::copy_if(all, std::back_inserter(cases), [&](const Case& c) {
    return c.op == op.name && (nightly || c.tier == "quick") && c.runs_on(device.kind);
  });
  const Supports supports(Node(options.supports, "supports"), op);
  cases = supports.fit(for_guest(keep_dtypes(std::move(cases), options.dtypes), kernel));
  if (cases.empty()) throw UsageError(std::format("no case of {} is within these limits", op.name));
  return cases;
}

// A case may pass on its other outputs, but a run must judge each output somewhere.
void require_each_output_decided(const Op& op, std::vector<Result>& results) {
  for (const auto& output : op.outputs) {
    const auto is_silent = [&](const Result& result) {
      return result.status == Status::kSkipped ||
             (result.undecided > 0 &&
              std::ranges::count(result.notes, std::string(kSaysNothing) + output.name) > 0);
    };
    if (results[0].status == Status::kSkipped || !std::ranges::all_of(results, is_silent)) continue;
    results[0].status = Status::kWrong;
    results[0].findings.push_back(
        {"vacuous", std::format("no case could judge {}, which hangs on decisions that rounding "
                                "could turn; this says nothing about the kernel. Use fewer rows, "
                                "or pass the decisions as an argument",
                                output.name)});
  }
}

Report run_cases(std::vector<Case> cases, const VerifyOptions& options, RunSettings settings,
                 const Invoker& invoke, std::vector<Result> left_out = {}) {
  for (Case& c : cases) amend(c, Node(options.settings, "guardbit"));
  cases = renamed(std::move(cases));
  Supports(Node(options.supports, "supports"), options.find_op()).limit_invariances(cases);
  settings.seed = options.seed;
  settings.baselines = options.baselines;
  settings.out = options.out;
  settings.shrink_seconds = options.shrink_seconds;
  settings.supports = options.supports;

  Report report{
      {options.seed, {{settings.device, settings.info}}, {}, options.baselines.value_or("")}, ""};
  Runner runner(invoke, settings, cases);
  for (const Case& c : cases) {
    const Result& result = report.run.results.emplace_back(runner.run(c));
    if (result.status == Status::kError) throw UsageError(result.findings[0].message);
  }
  runner.name_looser_contracts(report.run.results);
  if (options.traced) require_each_output_decided(*options.traced, report.run.results);
  for (Result& result : left_out) {
    result.device = settings.device;
    report.run.results.push_back(std::move(result));
  }
  report.text = reports::describe(report.run);
  return report;
}

}  // namespace

Report verify_kernel(const std::string& name, const VerifyOptions& options, const Kernel* kernel) {
  const Op& op = options.find_op();
  const Kernel found = kernel != nullptr ? *kernel : find_kernel(name, op);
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
  const Op& op = options.find_op();
  Tensors got;
  for (const at::Tensor& output : op.tracer ? as_held(op.tracer->signature, outputs) : outputs)
    got.push_back(to_host(output));
  const RunSettings settings{.device = device_of(options),
                             .info = borrow_device(device_of(options))->info(),
                             .origin = Origin::kNone};
  return run_cases({case_of_inputs(op, "the given outputs", options)}, options, settings,
                   [&](const Case& c) { return judge_outputs(c, got, settings.info.tensor_core); });
}

Report reproduce(const std::filesystem::path& file, const std::optional<std::string>& name,
                 const std::optional<std::string>& device_name,
                 const std::function<Kernel(const Op&)>& make_kernel) {
  const Bundle bundle = read_bundle(file);
  Replay outcome;
  if (!name && bundle.settings.origin != Origin::kNamed) {
    outcome = replay_stored(bundle);
  } else {
    const Op& op = op_of(bundle.failure.c);
    const std::string kernel_name = name.value_or(bundle.failure.c.kernel);
    const Kernel kernel = make_kernel ? make_kernel(op) : find_kernel(kernel_name, op);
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
