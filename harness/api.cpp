#include "harness/api.h"

#include <fmt/format.h>
#include <algorithm>

#include "harness/cases/inputs.h"
#include "harness/cases/node.h"
#include "harness/probes/exit_guard.h"
#include "harness/probes/torch/caller_state.h"
#include "harness/probes/torch/gradients.h"
#include "harness/probes/torch/observe.h"
#include "harness/probes/torch/process_state.h"
#include "harness/probes/torch/tensor.h"
#include "harness/run/plan.h"
#include "harness/run/repro/replay.h"
#include "harness/run/stored_baselines.h"
#include "reports/overview.h"
#include "reports/searches.h"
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
      fmt::format("the argument \"{}\" cannot be a {}", argument.name, value.tagKind()));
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
  c.own_op = options.traced;
  c.kernel = kernel;
  c.is_user_kernel = true;
  c.given = std::make_shared<Inputs>(complete(op, inputs_from(op, options.inputs), Json::object()));
  c.dtype = name_of(op.working_dtype(*c.given, Json::object()));
  const auto is_theirs = [&](const std::string& dtype) {
    return name_of(parse_dtype(dtype)) == c.dtype;
  };
  if (!std::ranges::all_of(options.dtypes, is_theirs))
    throw UsageError(fmt::format("the inputs are {}, not {}", c.dtype, join(options.dtypes)));
  return c;
}

// For the options' own inputs, or else for the op's bundled cases.
Request request_for(const std::string& kernel, const VerifyOptions& options) {
  Request request{.selection = {.tier = options.tier},
                  .dtypes = options.dtypes,
                  .limits = options.supports,
                  .adjust = [&](Case& c) { amend(c, Node(options.settings, "guardbit")); }};
  const Op& op = options.find_op();
  if (!options.inputs.empty() || op.generate == nullptr) {
    request.cases = example_cases(kernel, options);
    return request;
  }
  std::ranges::copy_if(bundled_cases(), std::back_inserter(request.cases.emplace()),
                       [&](const Case& c) { return c.op == op.name; });
  request.selection.op = op.name;
  request.kernel = kernel;
  request.loaded = {kernel};
  return request;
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
    // A varied example has such a case in one tier only.
    const bool only_nightly = options.traced && has_nan(entry.first);
    return only_nightly || !is_selected(entry.first, entry.second,
                                        lowercase(options.tier) == "nightly", options.dtypes);
  });
  if (options.owns_baselines) {
    for (const auto& [id, baseline] : stored) part.unreached.push_back(id);
  } else if (!stored.empty()) {
    run.not_judged.push_back(fmt::format("{} of {} that this call has no case for",
                                         counted(std::ssize(stored), "baseline"), op));
  }
  run.coverage["parts"].push_back(part);
}

Plan plan_in_each_dtype(Request request, const VerifyOptions& options) {
  if (options.in_other_dtypes.empty()) return plan(request);
  Plan all;
  for (const Case& example : std::vector(request.cases.value())) {
    request.cases = {example};
    Plan more = plan(request);
    std::ranges::move(more.cases, std::back_inserter(all.cases));
    std::ranges::move(more.left_out, std::back_inserter(all.left_out));
  }
  return all;
}

void add_explored(Runner& runner, const std::vector<Case>& cases, const VerifyOptions& options,
                  Run& run) {
  std::vector<const Result*> results;
  results.reserve(run.results.size());
  for (const Result& result : run.results) results.push_back(&result);
  reports::SearchProgress progress;
  const auto proceed = [&](const SearchRecord& record) {
    progress.show(record);
    return true;
  };
  try {
    for (SearchOutcome& outcome :
         explore(runner, still_passing(cases, results), options.seed,
                 {options.search_seconds, options.search_cases, options.seed, proceed})) {
      run.searches.push_back(std::move(outcome.record));
      if (outcome.failure) run.results.push_back(std::move(outcome.failure->second));
    }
  } catch (...) {
    progress.say_stopped();
    throw;
  }
}

Report run_cases(Request request, const VerifyOptions& options, RunSettings settings,
                 const Invoker& invoke) {
  request.device_kind = settings.info.kind;
  const auto [cases, existing, left_out] = plan_in_each_dtype(std::move(request), options);
  if (cases.empty()) throw UsageError("no case of " + options.op + " is within these limits");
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
  if (settings.origin != Origin::kNone) add_explored(runner, cases, options, report.run);
  report.looser_contract = runner.name_looser_contracts(report.run.results);
  require_something_judged(report.run.results);
  for (const auto& [c, reason] : left_out)
    report.run.results.emplace_back(skipped(c, reason)).device = settings.device;
  report.run.not_judged = options.not_judged;
  account_for_baselines(options, settings.info, report.run);
  report.text = reports::describe(report.run);
  return report;
}

Case case_of_call(const VerifyOptions& options) {
  Case c = case_of_inputs(options.find_op(), "the given outputs", options);
  amend(c, Node(options.settings, "guardbit"));
  return c;
}

Tensors held_outputs(const Op& op, const std::vector<at::Tensor>& outputs) {
  Tensors held;
  for (const at::Tensor& output : as_held(op, outputs)) held.push_back(to_host(output));
  return held;
}

// Whether the op only moves its input's elements into this output, so that a view is a right
// result.
bool is_view_of_input(const Case& c, size_t output, const at::Tensor& result) {
  const Op& op = op_of(c);
  if (output >= op.outputs.size()) return false;
  return op.definition->is_view(*c.given, output) ||
         (op.outputs[output].may_be_first_argument &&
          c.given->tensors.at(op.arguments[0].name).dtype == from_torch(result.scalar_type()));
}

// A kernel that worked in place has left its result where the reference would read the input.
void require_inputs_intact(const std::vector<at::Tensor>& outputs, const Case& c,
                           const std::vector<c10::IValue>& inputs) {
  for (size_t n = 0; n < outputs.size(); ++n) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].isTensor() || !share_memory(outputs[n], inputs[i].toTensor()) ||
          is_view_of_input(c, n, outputs[n]))
        continue;
      throw UsageError(fmt::format(
          "the output is the input \"{}\", or shares memory with it, so what the kernel was given "
          "is lost; pass a clone from before the call",
          op_of(c).arguments[i].name));
    }
  }
}

}  // namespace

Inputs inputs_from(const Op& op, const std::vector<c10::IValue>& values) {
  if (values.size() > op.arguments.size()) {
    throw UsageError(fmt::format("{} takes {}, not {}", op.name,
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
          fmt::format("{}: the argument \"{}\" must be a tensor", op.name, argument.name));
    const at::Tensor& tensor = values[i].toTensor();
    inputs.tensors[argument.name] = to_host(tensor);
    if (!tensor.is_contiguous() || tensor.storage_offset() != 0)
      inputs.strides[argument.name] = {tensor.strides().vec(),
                                       tensor.storage_offset() % kLargestOffset};
  }
  return inputs;
}

std::vector<Case> example_cases(const std::string& kernel, const VerifyOptions& options) {
  std::vector cases{case_of_inputs(options.find_op(), kernel, options)};
  for (const TracedExample& example : options.in_other_dtypes) {
    const VerifyOptions other{.op = "", .inputs = example.inputs, .traced = example.op};
    Case& c = cases.emplace_back(case_of_inputs(*example.op, kernel, other));
    c.name += "-" + c.dtype;
  }
  return cases;
}

bool Report::passed() const { return reports::verdict_of(run).exit_status == 0; }

Report verify_kernel(const std::string& name, const VerifyOptions& options, const Kernel* kernel) {
  const CallerState caller;
  const ExitGuard guard(name);
  const Op& op = options.find_op();
  const Kernel found =
      caller.applied_to(watched(kernel != nullptr ? *kernel : find_kernel(name, op)));
  // A case's option that the kernel lacks is left out, but the caller's own must exist.
  Case asked;
  asked.op = op.name;
  asked.own_op = options.traced;
  amend(asked, Node(options.settings, "guardbit"));
  Names known;
  for (const auto& [option, value] : found.defaults.items()) known.push_back(option);
  for (const auto& [option, value] : asked.options.items())
    pick("option of " + name, option, known);

  TorchSubject subject(borrow_device(device_of(options)), found);
  Request request = request_for(name, options);
  if (op.generate == nullptr) request.variation_seed = options.seed;
  return run_cases(std::move(request), options,
                   {.device = device_of(options),
                    .info = subject.device(),
                    .origin = kernel != nullptr ? Origin::kCallable : Origin::kNamed},
                   [&](const Case& c) { return verify(c, subject, options.seed); });
}

Report judge_tensors(const std::vector<at::Tensor>& outputs, const VerifyOptions& options) {
  const CallerState caller;
  const Op& op = options.find_op();
  if (options.inputs.empty()) throw UsageError("outputs can be judged only with their inputs");
  const Request request = request_for("the given outputs", options);
  require_inputs_intact(outputs, request.cases->at(0), options.inputs);
  const Tensors got = held_outputs(op, outputs);
  const RunSettings settings{.device = device_of(options),
                             .info = borrow_device(device_of(options))->info(),
                             .origin = Origin::kNone};
  return run_cases(request, options, settings,
                   [&](const Case& c) { return judge_outputs(c, got, settings.info.tensor_core); });
}

Result judge_call(const std::vector<at::Tensor>& outputs, const VerifyOptions& options) {
  const CallerState caller;
  return judge_outputs(case_of_call(options), held_outputs(options.find_op(), outputs),
                       std::nullopt);
}

std::vector<at::Tensor> exact_results(const VerifyOptions& options) {
  const CallerState caller;
  const Op& op = options.find_op();
  const Case c = case_of_call(options);
  const Oracle oracle(op, *c.given, c.options,
                      contract_for(parse_dtype(c.dtype), c.contract, std::nullopt));
  std::vector<at::Tensor> results;
  for (size_t i = 0; i < oracle.outputs().size(); ++i) {
    const reference::Array& right = oracle.outputs()[i];
    const int64_t width = right.dim(-1);
    const HostTensor rounded = HostTensor::generate(
        oracle.dtype(i), right.shape,
        [&](int64_t line, int64_t k) { return right.data[line * width + k].value; });
    results.push_back(as_torch(rounded).clone());
  }
  return results;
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
        caller.applied_to(watched(make_kernel ? make_kernel(op) : find_kernel(kernel_name, op)));
    const std::string where = canonical_device(
        device_name.value_or(bundle.settings.device.empty() ? "cpu" : bundle.settings.device));
    TorchSubject subject(borrow_device(where), kernel);
    outcome =
        replay(bundle, kernel_name, [&](const Case& c) { return verify(c, subject, kDefaultSeed); },
               {.device = where, .info = subject.device()});
  }
  if (outcome.now.result.status == Status::kWrong) outcome.now.result.bundle = file;
  return {{bundle.settings.seed, {}, {outcome.now.result}, ""}, outcome.text};
}

}  // namespace guardbit::harness
