#include "harness/run/in_process.h"

#include <fmt/format.h>
#include <algorithm>

#include "harness/cases/inputs.h"
#include "harness/cases/node.h"
#include "harness/probes/exit_guard.h"
#include "harness/run/plan.h"
#include "harness/run/repro/replay.h"
#include "harness/run/stored_baselines.h"
#include "harness/verdict/contract.h"
#include "reference/execution/float_environment.h"
#include "reports/overview.h"
#include "reports/searches.h"
#include "reports/terminal.h"

namespace guardbit::harness {
namespace {

// An offset matters through its low bits; the memory before it need not be made again.
constexpr int64_t kLargestOffset = 1 << 20;

Case case_of_example(const Op& op, const std::string& kernel, const Example& example,
                     const Names& dtypes) {
  Case c;
  c.name = "given";
  c.op = op.name;
  c.own_op = example.traced;
  c.kernel = kernel;
  c.is_user_kernel = true;
  c.given =
      example.inputs ? example.inputs : std::make_shared<Inputs>(complete(op, {}, Json::object()));
  c.dtype = name_of(op.working_dtype(*c.given, Json::object()));
  const auto is_theirs = [&](const std::string& dtype) {
    return name_of(parse_dtype(dtype)) == c.dtype;
  };
  if (!std::ranges::all_of(dtypes, is_theirs))
    throw UsageError(fmt::format("the inputs are {}, not {}", c.dtype, join(dtypes)));
  return c;
}

// For the options' own inputs, or else for the op's bundled cases.
Request request_for(const std::string& kernel, const CallRequest& options) {
  Request request{.selection = {.tier = options.tier},
                  .dtypes = options.dtypes,
                  .limits = options.supports,
                  .adjust = [&](Case& c) { amend(c, Node(options.settings, "guardbit")); }};
  const Op& op = options.find_op();
  if (options.example.inputs || op.generate == nullptr) {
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
void account_for_baselines(const CallRequest& options, const DeviceInfo& device, Run& run) {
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
    const bool only_nightly = options.example.traced && has_nan(entry.first);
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

Plan plan_in_each_dtype(Request request, const CallRequest& options) {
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

void add_explored(Runner& runner, const std::vector<Case>& cases, const CallRequest& options,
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

bool has_crashed(const Result& result) {
  return result.status == Status::kWrong && result.findings[0].check == "crash";
}

Report run_cases(Request request, const CallRequest& options, RunSettings settings,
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
  report.run.not_judged = options.not_judged;
  bool is_device_lost = false;
  for (const Case& c : cases) {
    const Result& result = report.run.results.emplace_back(runner.run(c));
    if (result.status != Status::kError) continue;
    // After a sticky CUDA error nothing can run, but the crash that caused it stands.
    is_device_lost = std::ranges::any_of(report.run.results, has_crashed);
    if (!is_device_lost) throw UsageError(result.findings[0].message);
    report.run.not_judged.push_back(
        fmt::format("{}, since nothing could run after a crash: {:.200}",
                    counted(std::ssize(cases) - std::ssize(report.run.results) + 1, "case"),
                    result.findings[0].message));
    report.run.results.pop_back();
    break;
  }
  if (settings.origin != Origin::kNone && !is_device_lost)
    add_explored(runner, cases, options, report.run);
  if (!is_device_lost) report.looser_contract = runner.name_looser_contracts(report.run.results);
  require_something_judged(report.run.results);
  for (const auto& [c, reason] : left_out)
    report.run.results.emplace_back(skipped(c, reason)).device = settings.device;
  if (!is_device_lost) account_for_baselines(options, settings.info, report.run);
  report.text = reports::describe(report.run);
  return report;
}

Case case_of_call(const CallRequest& options) {
  Case c = case_of_example(options.find_op(), "the given outputs", options.example, options.dtypes);
  amend(c, Node(options.settings, "guardbit"));
  return c;
}

Tensors held_outputs(const Op& op, std::vector<GivenTensor> outputs) {
  Tensors held;
  for (GivenTensor& output : outputs) {
    Shape& shape = output.values.shape;
    if (held.size() < op.outputs.size() && op.outputs[held.size()].is_scalar)
      shape.insert(shape.begin(), 1);
    held.push_back(std::move(output.values));
  }
  return held;
}

// Whether the op only moves its input's elements into this output, so that a view is a right
// result.
bool is_view_of_input(const Case& c, size_t output, DType dtype) {
  const Op& op = op_of(c);
  if (output >= op.outputs.size()) return false;
  return op.definition->is_view(*c.given, output) ||
         (op.outputs[output].may_be_first_argument &&
          c.given->tensors.at(op.arguments[0].name).dtype == dtype);
}

// A kernel that worked in place has left its result where the reference would read the input.
void require_inputs_intact(const std::vector<GivenTensor>& outputs, const Case& c,
                           const Example& example) {
  for (size_t n = 0; n < outputs.size(); ++n) {
    for (const auto& [name, place] : example.places) {
      if (!share_memory(outputs[n].place, place) || is_view_of_input(c, n, outputs[n].values.dtype))
        continue;
      throw UsageError(fmt::format(
          "the output is the input \"{}\", or shares memory with it, so what the kernel was given "
          "is lost; pass a clone from before the call",
          name));
    }
  }
}

}  // namespace

Inputs inputs_from(const Op& op, GivenValues values) {
  if (values.size() > op.arguments.size()) {
    throw UsageError(fmt::format("{} takes {}, not {}", op.name,
                                 counted(std::ssize(op.arguments), "argument"), values.size()));
  }
  Inputs inputs;
  for (size_t i = 0; i < values.size(); ++i) {
    const Argument& argument = op.arguments[i];
    if (std::holds_alternative<std::monostate>(values[i])) continue;
    auto* const tensor = std::get_if<GivenTensor>(&values[i]);
    if (argument.is_tensor() != (tensor != nullptr)) {
      throw UsageError(fmt::format("{}: the argument \"{}\" {} be a tensor", op.name, argument.name,
                                   argument.is_tensor() ? "must" : "cannot"));
    }
    if (tensor == nullptr) {
      inputs.scalars[argument.name] = std::get<Json>(values[i]);
      continue;
    }
    inputs.tensors[argument.name] = std::move(tensor->values);
    const auto& [strides, offset] = tensor->place.strides;
    if (!tensor->is_contiguous || offset != 0)
      inputs.strides[argument.name] = {strides, offset % kLargestOffset};
  }
  return inputs;
}

Example::Example(const Op& op, GivenValues values, std::shared_ptr<const Op> traced_op)
    : traced(std::move(traced_op)) {
  if (values.empty()) return;
  for (size_t i = 0; i < std::min(values.size(), op.arguments.size()); ++i) {
    const auto* const tensor = std::get_if<GivenTensor>(&values[i]);
    if (tensor == nullptr) continue;
    places[op.arguments[i].name] = tensor->place;
    if (!device) device = tensor->place.device;
  }
  inputs =
      std::make_shared<Inputs>(complete(op, inputs_from(op, std::move(values)), Json::object()));
}

std::vector<Case> example_cases(const std::string& kernel, const CallRequest& options) {
  std::vector cases{case_of_example(options.find_op(), kernel, options.example, options.dtypes)};
  for (const Example& example : options.in_other_dtypes) {
    Case& c = cases.emplace_back(case_of_example(*example.traced, kernel, example, {}));
    c.name += "-" + c.dtype;
  }
  return cases;
}

bool Report::passed() const { return reports::verdict_of(run).exit_status == 0; }

Report verify_in_process(const std::string& name, const CallRequest& options, Subject& subject,
                         Origin origin) {
  const reference::FloatEnvironment standard;
  const ExitGuard guard(name);
  const Op& op = options.find_op();
  // A case's option that the kernel lacks is left out, but the caller's own must exist.
  Case asked;
  asked.op = op.name;
  asked.own_op = options.example.traced;
  asked.kernel = name;
  amend(asked, Node(options.settings, "guardbit"));
  Names known;
  const Json defaults = subject.select(asked);
  for (const auto& [option, value] : defaults.items()) known.push_back(option);
  for (const auto& [option, value] : asked.options.items())
    pick("option of " + name, option, known);

  Request request = request_for(name, options);
  if (op.generate == nullptr) request.variation_seed = options.seed;
  return run_cases(std::move(request), options,
                   {.device = options.device, .info = subject.device(), .origin = origin},
                   [&](const Case& c) { return verify(c, subject, options.seed); });
}

Report judge_given(std::vector<GivenTensor> outputs, const CallRequest& options,
                   const DeviceInfo& device) {
  const reference::FloatEnvironment standard;
  if (!options.example.inputs) throw UsageError("outputs can be judged only with their inputs");
  const Request request = request_for("the given outputs", options);
  require_inputs_intact(outputs, request.cases->at(0), options.example);
  const Tensors got = held_outputs(options.find_op(), std::move(outputs));
  return run_cases(request, options,
                   {.device = options.device, .info = device, .origin = Origin::kNone},
                   [&](const Case& c) { return judge_outputs(c, got, device.tensor_core); });
}

Result judge_call(std::vector<GivenTensor> outputs, const CallRequest& options,
                  const std::optional<std::string>& tensor_core) {
  const reference::FloatEnvironment standard;
  return judge_outputs(case_of_call(options), held_outputs(options.find_op(), std::move(outputs)),
                       tensor_core);
}

Tensors exact_results(const CallRequest& options) {
  const reference::FloatEnvironment standard;
  const Case c = case_of_call(options);
  const Oracle oracle(options.find_op(), *c.given, c.options,
                      contract_for(parse_dtype(c.dtype), c.contract, std::nullopt));
  Tensors results;
  for (size_t i = 0; i < oracle.outputs().size(); ++i) {
    const reference::Array& right = oracle.outputs()[i];
    const int64_t width = right.dim(-1);
    results.push_back(HostTensor::generate(
        oracle.dtype(i), right.shape,
        [&](int64_t line, int64_t k) { return right.data[line * width + k].value; }));
  }
  return results;
}

Report reproduce(const std::filesystem::path& file, const std::optional<std::string>& name,
                 const std::optional<std::string>& device_name, const SubjectMaker& make_subject) {
  const Bundle bundle = read_bundle(file);
  const std::string kernel = name.value_or(bundle.failure.c.kernel);
  const std::string& own = bundle.settings.device;
  const std::string device = device_name.value_or(own.empty() ? "cpu" : own);
  const bool has_kernel = name || bundle.settings.origin == Origin::kNamed;
  const std::unique_ptr<Subject> subject =
      has_kernel ? make_subject(device, kernel, op_of(bundle.failure.c)) : nullptr;
  const reference::FloatEnvironment standard;
  const ExitGuard guard(kernel);
  const auto invoke = [&](const Case& c) { return verify(c, *subject, kDefaultSeed); };
  Replay outcome =
      has_kernel ? replay(bundle, kernel, invoke, {.device = device, .info = subject->device()})
                 : replay_stored(bundle);
  if (outcome.now.result.status == Status::kWrong) outcome.now.result.bundle = file;
  return {{bundle.settings.seed, {}, {outcome.now.result}, ""}, outcome.text};
}

}  // namespace guardbit::harness
