#include "harness/verdict/judge.h"

#include <fmt/format.h>
#include <algorithm>
#include <chrono>
#include <memory>

#include "harness/base/hash.h"
#include "harness/cases/inputs.h"
#include "harness/causes/explain.h"
#include "harness/verdict/common_rules.h"
#include "harness/verdict/contract.h"
#include "harness/verdict/error_profile.h"
#include "harness/verdict/known_failures.h"
#include "harness/verdict/measure.h"
#include "harness/verdict/sample.h"
#include "reference/execution/stop.h"

namespace guardbit::harness {
namespace {

constexpr size_t kMostSaid = 4;

Names first_said(const Observation& seen) {
  Names said;
  for (const auto kind : {&CallRecord::warnings, &CallRecord::notices}) {
    for (const std::string& text : collect(seen.calls, kind, std::ssize(seen.calls))) {
      const std::string start = fmt::format("{:.300}", text);
      if (said.size() < kMostSaid && std::ranges::count(said, start) == 0) said.push_back(start);
    }
  }
  return said;
}

void record_behaviour(const Observation& seen, const Case& c, Result& result) {
  result.said = first_said(seen);
  result.hints.constants = seen.constants;
  if (seen.crash) return;
  for (const CallRecord& call : seen.calls) {
    if (!call.ops) continue;
    result.hints.ops = *call.ops;
    result.hints.path = Hash()
                            .add(join(call.paths))
                            .add(join(*call.ops))
                            .add(std::to_string(call.hash_of_lines))
                            .hex();
  }
  Behaviour& behaviour = result.behaviour;
  for (size_t i = 0; i < seen.outputs.size(); ++i) {
    const std::string& device = seen.output_devices[i];
    behaviour.outputs.push_back(fmt::format("{}{} on {}", name_of(seen.outputs[i].dtype),
                                            to_string(seen.outputs[i].shape),
                                            device.substr(0, device.find(':'))));
  }
  behaviour.warnings = std::ssize(collect(seen.calls, &CallRecord::warnings, c.calls));
  behaviour.notices = std::ssize(collect(seen.calls, &CallRecord::notices, c.calls));
  const CallRecord& last = seen.calls.back();
  behaviour.paths = last.paths;
  behaviour.transfers = last.transfers;
  behaviour.syncs = last.syncs;
  result.measured.peak_bytes = last.peak_bytes;
}

// The warnings of a user's kernel and of a drawn case are not counted over the process, and a
// worker is slow to start.
bool is_tainted(const Observation& seen, const Case& c) {
  if (seen.is_process_damaged) return true;
  if (c.is_user_kernel || c.draw) return false;
  const auto spoke = [](const CallRecord& call) {
    return !call.warnings.empty() || !call.notices.empty();
  };
  return seen.crash || std::ranges::any_of(seen.calls, spoke) ||
         std::ranges::any_of(seen.other_calls, spoke);
}

// Spells options as the kernel does. Those that a substitute lacks move to `lacking`.
Json match_options(const Json& options, const Case& c, const Json& defaults, Json& lacking) {
  Names known;
  for (const auto& [name, value] : defaults.items()) known.push_back(name);
  Json matched = Json::object();
  for (const auto& [name, value] : options.items()) {
    if (c.substituted && std::ranges::count(known, lowercase(name), lowercase) == 0) {
      lacking[lowercase(name)] = value;
    } else {
      matched[pick("option of " + c.kernel, name, known)] = value;
    }
  }
  return matched;
}

// Whether the case still holds without an option, as it does without a mere chunk size.
bool can_do_without(const Case& c, const Op& op, const std::string& option, const Json& value) {
  if (c.expect.fail || option == op.device_option) return false;
  return op.meaningful_options.value(option, value) == value;
}

// Fits a case's options to its kernel, with a note for each that is left out. Returns whether the
// case can still be run; if not, the last note says why.
bool fit_options(Case& c, const Json& defaults, Names& notes) {
  Json lacking = Json::object();
  c.options = match_options(c.options, c, defaults, lacking);
  for (Invariance& invariance : c.invariant) {
    if (invariance.kind == "options")
      invariance.value = match_options(invariance.value, c, defaults, lacking);
  }
  for (const auto& [name, value] : lacking.items()) {
    notes.push_back(fmt::format("{} has no option \"{}\"", c.kernel, name));
    if (!can_do_without(c, op_of(c), name, value)) return false;
  }
  return true;
}

// A dump may hold options among its scalars.
void adopt_options(Case& c, const Inputs& inputs) {
  for (const auto& [name, value] : op_of(c).meaningful_options.items()) {
    if (inputs.scalars.contains(name) && !c.options.contains(name))
      c.options[name] = inputs.scalars[name];
  }
}

// Inputs in memory are used where they are, unless the case adds to them.
std::shared_ptr<const Inputs> inputs_of(const Case& c, uint64_t seed) {
  const auto is_object = [](const Argument& argument) { return argument.kind == Kind::kObject; };
  const Op& op = op_of(c);
  if (!c.given || c.draw || !c.arguments.empty() || std::ranges::any_of(op.arguments, is_object))
    return std::make_shared<Inputs>(make_inputs(c, seed));
  op.validate(*c.given);
  return c.given;
}

// A call that was seen, and what is expected of it besides its values.
struct ObservedCall {
  const Case& c;
  Call call;
  const Observation& seen;
  int64_t counted_calls = 0;
  std::string output_device = {};
  decltype(Evidence::call_again) call_again = nullptr;
  const Oracle* ready = nullptr;  // For the whole call, if it has been run already.
  DeviceTerms known = {};

  // The verdict on the outputs in `part`, with all that is measured on them.
  Result check_part(const Observation& part, const Oracle& oracle, Findings& findings) const {
    std::vector<ScoresAndLimits> scored;
    findings = run_checks(part, {oracle, c.expect, counted_calls, output_device, &scored});
    Result result = conclude(c, findings);
    if (result.status == Status::kWrong && !c.expect.fail && known.has_known_faults())
      excuse_known_faults(known, part, oracle, result);
    result.hints.work = oracle.work();
    if (c.draw) result.hints.work += call.op.definition->work_to_prepare(oracle.inputs());
    if (comparable(part, oracle) && c.expect.only_nan) {
      for (const reference::Indices& nans : oracle.required_nans())
        *result.judged += std::ssize(nans);
    } else if (comparable(part, oracle)) {
      count_elements(oracle, result);
      if (result.status == Status::kKnownFailure) {
        measure_failure(part.outputs, oracle, result);
      } else {
        measure_errors(scored, oracle, result);
      }
      // A drawn case that passes is only counted.
      if (!c.draw || !findings.empty())
        result.errors = profile_errors(part.outputs, oracle, scored, findings);
    }
    if (c.extras.common_rules) result.common_rules = apply_common_rules(part, oracle);
    return result;
  }

  void finish(Result& result) const {
    for (size_t n = 0; n < kProbeNames.size(); ++n) {
      if (!seen.probes.contains(Probe(n))) result.probes_not_run.push_back(kProbeNames[n]);
    }
    result.input_hash = call.op.definition->hash(call.inputs, hash_of(call.inputs));
    const bool has_steady_bits = c.contract.deterministic && result.behaviour.fails != "bits" &&
                                 result.behaviour.fails != "memory";
    if (result.measured.score && has_steady_bits)
      result.measured.bits = hash_of(seen.outputs, /*merge_zeros=*/false);
    if (result.status == Status::kWrong && !c.extras.outputs_file.empty())
      write_dump(dump_of(call.op, {}, seen.outputs), c.extras.outputs_file);
  }

  Result judge_whole() const {
    if (ready != nullptr) return *judge_by(*ready);
    const auto with_errors = [&](Oracle::Errors errors) {
      return judge_by(Oracle(call.op, call.inputs, call.options, call.contract, errors));
    };
    std::optional<Result> result = with_errors(Oracle::Errors::kLowerBounds);
    return result ? *std::move(result) : *with_errors(Oracle::Errors::kExact);
  }

  // Nothing, if the oracle's lower bounds leave the verdict open.
  std::optional<Result> judge_by(const Oracle& oracle) const {
    Findings findings;
    Result result = check_part(seen, oracle, findings);
    if (oracle.understates() && !findings.empty()) return std::nullopt;
    if (result.measured.score && !result.behaviour.fails && oracle.is_exact())
      result.exact_hash = hash_of(seen.outputs, /*merge_zeros=*/true);
    finish(result);
    if (result.status == Status::kWrong && c.extras.explain) {
      const auto start = std::chrono::steady_clock::now();
      explain({c, call.inputs, call.options, seen, oracle, findings, call_again}, result);
      result.cause_seconds =
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
    return result;
  }

  Result judge_in_part(int64_t stride) const {
    ValueFigures measured;
    int64_t judged = 0;
    int64_t work = 0;
    const SampledVerdict verdict = judge_sample(
        call, seen, stride, [&](const Observation& part, const Oracle& oracle, bool main) {
          Findings findings;
          const Result part_result = check_part(part, oracle, findings);
          if (main) measured = static_cast<const ValueFigures&>(part_result);
          judged += *part_result.judged;
          work += part_result.hints.work;
          if (part_result.errors && part_result.errors->budget > 1)
            measured.errors = part_result.errors;
          return findings;
        });
    Result result = conclude(c, verdict.findings);
    result.notes.push_back(verdict.note);
    result.sample = verdict.note;
    static_cast<ValueFigures&>(result) = measured;
    result.judged = judged;
    result.hints.work = work;
    finish(result);
    return result;
  }

  Result judge() const {
    const int64_t stride = ready != nullptr ? 1 : affordable_stride(call, seen);
    return stride == 1 ? judge_whole() : judge_in_part(stride);
  }
};

Result verify_or_throw(Case c, Subject& subject, uint64_t seed, const ProgressHook& progress,
                       const AbortHook& may_abort) {
  const Op& op = op_of(c);
  Names notes;
  Json options = subject.select(c);
  if (!fit_options(c, options, notes)) return skipped(c, notes.back());
  const std::shared_ptr<const Inputs> held = inputs_of(c, seed);
  const Inputs& inputs = *held;
  adopt_options(c, inputs);
  options.update(c.options);

  DeviceTerms terms = subject.terms(op, inputs);
  c.contract = terms.added_to(c.contract);
  if (!c.extras.known_failures) terms = {};
  if (terms.known_abort) may_abort(*terms.known_abort);
  const DeviceInfo info = subject.device();
  const DType working = op.working_dtype(inputs, options);
  for (const std::string& name : info.lacked_dtypes()) {
    const DType lacked = parse_dtype(name);
    const auto is_of_it = [&](const auto& entry) { return entry.second.dtype == lacked; };
    if (working == lacked || std::ranges::any_of(inputs.tensors, is_of_it))
      return skipped(c, "this device has no " + name);
  }

  const auto call = [&](const Inputs& these, const std::string& layout) {
    Case variant = c;
    variant.layout = layout;
    progress(Progress::kCalling);
    Observation seen = subject.observe(variant, these);
    progress(Progress::kReturned);
    op.definition->conform(these, seen.outputs);
    op.definition->conform(these, seen.repeat_outputs);
    if (is_tainted(seen, c)) progress(Progress::kTainted);
    return seen;
  };
  // The kernel runs first, so that it cannot find the reference's answer in freed memory. But it
  // must not see drawn sizes that the reference refuses.
  const reference::Contract contract = contract_for(working, c.contract, info.tensor_core);
  std::optional<Oracle> first;
  if ((c.draw && c.is_generated() && !c.own_op) || !subject.checks_its_inputs())
    first.emplace(op, inputs, options, contract);
  const Observation seen = call(inputs, c.layout);
  if (seen.unsupported) return skipped(c, *seen.unsupported);

  const Json asked = op.device_option ? options.value(*op.device_option, Json()) : Json();
  const bool on_host = asked.is_string() && lowercase(plain(asked)) == "cpu";
  const std::string output_device = on_host ? "cpu" : subject.device_name();
  Result result = ObservedCall{c,    {op, inputs, options, contract}, seen, c.calls, output_device,
                               call, first ? &*first : nullptr,       terms}
                      .judge();
  result.notes.insert(result.notes.end(), notes.begin(), notes.end());
  result.behaviour.options = options;
  record_behaviour(seen, c, result);
  return result;
}

// The kernel is not to blame when the reference lacks memory or time.
Result within_limits(const Case& c, const std::function<Result()>& verdict) {
  try {
    const reference::TimeLimit limit(c.extras.verdict_seconds);
    return verdict();
  } catch (const reference::OutOfMemory& error) {
    return inconclusive(c, error.what());
  } catch (const std::bad_alloc&) {
    return inconclusive(c, "guardbit ran out of memory; use smaller inputs");
  } catch (const reference::OutOfTime&) {
    return inconclusive(c, "guardbit ran out of time");
  }
}

}  // namespace

Result skipped(const Case& c, std::string reason) {
  Result result = conclude(c, {});
  result.status = Status::kSkipped;
  result.findings.clear();
  result.notes = {std::move(reason)};
  return result;
}

Result inconclusive(const Case& c, const std::string& reason) {
  Result result = conclude(c, {});
  result.status = Status::kInconclusive;
  result.findings = {{"resources", reason}};
  return result;
}

Result conclude(const Case& c, Findings findings) {
  Result result;
  result.id = c.id;
  result.op = c.op;
  result.kernel = c.kernel;
  result.shared_process = c.is_user_kernel;
  result.contract = brief(c.contract);
  result.judged = 0;
  const bool is_vacuous = findings.size() == 1 && findings[0].check == "vacuous";
  result.status = findings.empty() ? Status::kPass
                  : is_vacuous     ? Status::kInconclusive
                                   : Status::kWrong;
  if (const std::optional<KnownFailure>& known = c.expect.fail) {
    const auto related = [&](const Finding& f) { return related_checks(f.check, known->check); };
    if (findings.empty()) {
      result.status = Status::kUnexpectedPass;
      findings.push_back(
          {known->check,
           fmt::format("this check passes, but the case expects it to fail ({})", known->reason)});
    } else if (std::ranges::count(findings, known->check, &Finding::check) > 0 &&
               std::ranges::all_of(findings, related)) {
      result.status = Status::kKnownFailure;
      result.behaviour.fails = known->check;
      result.notes.push_back(known->reason);
    }
  }
  result.findings = std::move(findings);
  return result;
}

Result verify(const Case& c, Subject& subject, uint64_t seed, const ProgressHook& progress,
              const AbortHook& may_abort) {
  try {
    return within_limits(
        c, [&] { return verify_or_throw(with_its_op(c), subject, seed, progress, may_abort); });
  } catch (const std::exception& error) {
    Result result = conclude(c, {});
    result.status = Status::kError;
    const std::string place =
        c.place.empty() || c.is_user_kernel ? "" : c.file + ": " + c.place + ": ";
    result.findings = {{"usage", place + message_of(error)}};
    return result;
  }
}

Result judge_outputs(const Case& c, Tensors outputs,
                     const std::optional<std::string>& tensor_core) {
  const Op& op = op_of(c);
  const std::shared_ptr<const Inputs> held = inputs_of(c, kDefaultSeed);
  const Inputs& inputs = *held;
  Case full = c;
  adopt_options(full, inputs);
  const reference::Contract contract =
      contract_for(op.working_dtype(inputs, full.options), c.contract, tensor_core);
  Observation seen;
  seen.outputs = std::move(outputs);
  op.definition->conform(inputs, seen.outputs);
  return within_limits(
      c, [&] { return ObservedCall{full, {op, inputs, full.options, contract}, seen}.judge(); });
}

}  // namespace guardbit::harness
