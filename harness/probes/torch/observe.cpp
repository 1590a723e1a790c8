#include "harness/probes/torch/observe.h"

#include <ATen/Parallel.h>
#include <ATen/core/ivalue.h>
#include <ATen/ops/ones_like.h>
#include <c10/core/AutogradState.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>

#include <fmt/format.h>
#include <algorithm>

#include "harness/probes/torch/arena.h"
#include "harness/probes/torch/call_probe.h"
#include "harness/probes/torch/gradients.h"
#include "harness/probes/torch/process_state.h"
#include "harness/probes/torch/tensor.h"
#include "harness/tensors/tensor_values.h"
#include "kernels/activations/gpt2.h"

namespace guardbit::harness {
namespace {

// Decoy, real, decoy, real: each of the two is seen under both poisons.
constexpr int64_t kLeastCalls = 4;

Tensors on_host(const Results& results) {
  Tensors tensors;
  for (const at::Tensor& result : results) {
    try {
      tensors.push_back(to_host(result));
    } catch (const UsageError& error) {  // The kernel's fault, not the request's.
      throw std::runtime_error(error.what());
    }
  }
  return tensors;
}

bool same_bytes(const Tensors& a, const Tensors& b) {
  return std::ranges::equal(
      a, b, [](const HostTensor& x, const HostTensor& y) { return harness::same_bytes(x, y); });
}

// The outputs that are not left in arguments.
template <typename Outputs>
Outputs returned(const Op& op, Outputs outputs) {
  const bool has_gradients = outputs.size() == op.outputs.size();
  const auto end = outputs.end() - (has_gradients ? std::ssize(op.differentiated) : 0);
  outputs.erase(end - std::ssize(op.written_arguments()), end);
  return outputs;
}

// One set of inputs on the device, ready to be passed to a kernel.
class PlacedInputs {
 public:
  PlacedInputs(const Case& c, const Inputs& inputs, const std::string& layout, Device& device)
      : case_(c),
        op_(op_of(c)),
        device_(device),
        arena_(op_, inputs, layout, device.torch_device()) {
    for (const Argument& argument : op_.arguments) {
      arguments_.push_back(argument_value(argument, inputs, arena_.tensors()));
    }
  }

  void load(Contents contents) {
    device_.prepare();
    arena_.load(contents);
  }

  Results call(const Kernel& kernel, const Json& options) const {
    if (!op_.differentiated.empty())
      return as_held(op_, with_gradients(op_, kernel, arguments_, options));
    if (case_.train) return train(kernel, options);
    Results results = with_writes(op_, kernel, arguments_, options);
    if (op_.outputs[0].may_be_first_argument && results.size() == 1 &&
        results[0].is_same(arguments_[0].toTensor()))
      return {results[0].clone()};
    return as_held(op_, std::move(results));
  }

  // Loads, calls under the probes, and inspects memory.
  Results probe(const Kernel& kernel, const Json& options, Contents contents, uint8_t poison,
                CallRecord& record, MemoryFaults& faults, bool takes_printed = false) {
    load(contents);
    Results results;
    const ProcessWatch watch(case_, device_.torch_device(), record);
    const auto kernel_call = [&] {
      try {
        results = call(kernel, options);
      } catch (const std::bad_alloc& error) {  // Anywhere else, it is guardbit that lacks memory.
        throw std::runtime_error(error.what());
      }
    };
    probe_call(device_, poison, takes_printed, kernel_call, record, faults);
    if (device_.has_streams()) {
      Results early;
      for (const at::Tensor& result : results) early.push_back(result.clone());
      device_.synchronize();
      faults.result_was_late |= !same_bytes(on_host(early), on_host(results));
    }
    arena_.inspect(op_.written_arguments(), faults);
    for (const at::Tensor& result : returned(op_, results)) {
      if (faults.aliased_inputs.empty()) faults.aliased_inputs = arena_.aliased_by(result);
    }
    return results;
  }

 private:
  // A forward, and the gradient of its first argument.
  Results train(const Kernel& kernel, const Json& options) const {
    const c10::AutoGradMode with_gradients(true);
    std::vector<c10::IValue> arguments = arguments_;
    arguments[0] = arguments[0].toTensor().detach().requires_grad_();
    Results results = kernel.call(arguments, options);
    results.at(0).backward(at::ones_like(results[0]));
    for (at::Tensor& result : results) result = result.detach();
    return results;
  }

  const Case& case_;
  const Op& op_;
  Device& device_;
  Arena arena_;
  std::vector<c10::IValue> arguments_;
};

class Caller {
 public:
  Caller(const Case& c, const Inputs& inputs, const Kernel& kernel, Device& device,
         Observation& seen)
      : case_(c),
        inputs_(inputs),
        kernel_(kernel),
        device_(device),
        seen_(seen),
        placed_(c, inputs, c.layout, device) {}

  // Only what they leave behind in the kernel matters, so they may also throw.
  void make_earlier_calls() {
    for (const Inputs& call : inputs_.earlier) {
      CallRecord record;
      MemoryFaults faults;
      PlacedInputs placed(case_, call, case_.layout, device_);
      try {
        placed.probe(kernel_, case_.options, Contents::kReal, kPoison[0], record, faults);
      } catch (const std::exception&) {
        continue;
      }
    }
  }

  void repeat_calls() {
    std::vector<Tensors> outputs;
    Results previous;
    for (int64_t i = 0; i < std::max(case_.calls, kLeastCalls); ++i) {
      CallRecord& record = seen_.calls.emplace_back();
      if (i == kLeastCalls - 1 && case_.draw && case_.draw->infers) record.ops.emplace();
      const Results results =
          placed_.probe(kernel_, case_.options, Contents(i % 2), kPoison[i < 2 ? 0 : 1], record,
                        seen_.memory, i >= 2 || case_.expect.warnings);
      if (i >= kLeastCalls) {
        compare_late_call(i, outputs[i % 2], on_host(results));
        continue;
      }
      if (i > 0 && seen_.memory.aliased_inputs.empty()) {
        const Op& op = op_of(case_);
        seen_.memory.result_changed_later |=
            !same_bytes(on_host(returned(op, previous)), returned(op, outputs.back()));
      }
      outputs.push_back(on_host(results));
      previous = results;
      if (i != 1) continue;
      for (const at::Tensor& result : results)
        seen_.output_devices.push_back(result.device().str());
    }
    count_printed_as_warnings();
    if (case_.calls >= kManyCalls) measure_leak();
    seen_.outputs = std::move(outputs[1]);
    seen_.repeat_outputs = std::move(outputs[3]);
    if (!case_.contract.deterministic) return;
    if (same_bytes(seen_.outputs, seen_.repeat_outputs)) {
      seen_.reruns.push_back({"when the first call is repeated", std::move(outputs[0]),
                              std::move(outputs[2]), Rerun::kRepeatOfDecoy});
    } else {
      seen_.reruns.push_back(
          {"when the call is repeated", seen_.outputs, seen_.repeat_outputs, Rerun::kRepeat});
    }
  }

  void vary(const Invariance& invariance) {
    const std::string& kind = invariance.kind;
    if (kind == "threads") return vary_threads();
    if (kind == "layout") return vary_layout();
    if (kind == "batch") return vary_batch();
    if (kind == "graph") return replay_graph();
    if (kind == "kernel") {
      const std::string name = invariance.value;
      return compare("with the kernel " + name,
                     rerun(placed_, find_kernel(name, op_of(case_)), case_.options));
    }
    Json options = case_.options;
    options.update(invariance.value);
    compare("with the options " + to_text(invariance.value), rerun(placed_, kernel_, options));
  }

 private:
  void compare_late_call(int64_t number, const Tensors& first, Tensors now) {
    if (!case_.contract.deterministic || !seen_.reruns.empty() || same_bytes(first, now)) return;
    seen_.reruns.push_back({fmt::format("at call {} of the same inputs", number + 1), first,
                            std::move(now), Rerun::kRepeatOfDecoy});
  }

  // A cache that fills up stops growing, and garbage goes when it is collected.
  void measure_leak() {
    const std::span late = std::span(seen_.calls).last(kManyCalls / 2);
    if (!std::ranges::is_sorted(late, {}, &CallRecord::live_bytes) ||
        late.front().live_bytes == late.back().live_bytes)
      return;
    const auto live_after = [&](int64_t calls) {
      for (int64_t i = 0; i < calls; ++i) rerun(placed_, kernel_, case_.options);
      if (kernel_.collect_garbage) kernel_.collect_garbage();
      device_.begin_call(kPoison[0]);
      return device_.end_call().live_bytes.value_or(0);
    };
    const int64_t before = live_after(0);
    seen_.memory.leaked_bytes = (live_after(kManyCalls) - before) / kManyCalls;
  }

  // What only some calls print, as a compiler or another thread does, is no warning.
  void count_printed_as_warnings() {
    const auto is_silent = [](const CallRecord& call) { return call.printed.empty(); };
    if (std::any_of(seen_.calls.begin() + 2, seen_.calls.end(), is_silent)) return;
    for (CallRecord& call : seen_.calls)
      call.warnings.insert(call.warnings.end(), call.printed.begin(), call.printed.end());
  }

  Tensors rerun(PlacedInputs& placed, const Kernel& kernel, const Json& options) {
    return on_host(placed.probe(kernel, options, Contents::kReal, kPoison[0],
                                seen_.other_calls.emplace_back(), seen_.memory));
  }

  void compare(std::string change, Tensors after) {
    seen_.reruns.push_back({std::move(change), seen_.outputs, std::move(after)});
  }

  void vary_threads() {
    if (device_.has_streams()) return;
    const int usual = at::get_num_threads();
    const auto restore = c10::make_scope_exit([usual] { at::set_num_threads(usual); });
    for (const int threads : {1, 3}) {
      at::set_num_threads(threads);
      compare("on " + counted(threads, "thread"), rerun(placed_, kernel_, case_.options));
    }
  }

  void vary_layout() {
    for (const std::string& layout : kLayouts) {
      if (layout == case_.layout) continue;
      PlacedInputs placed(case_, inputs_, layout, device_);
      compare(fmt::format("with {} inputs", layout), rerun(placed, kernel_, case_.options));
    }
  }

  void vary_batch() {
    const Op& op = op_of(case_);
    const int64_t rows = op.row_count(inputs_);
    if (rows < 2) return;
    const int64_t first = rows / 2;
    const reference::Indices kept = rows_between(first, rows);
    const Inputs fewer = take_rows(op, inputs_, kept);
    Tensors before = seen_.outputs;
    for (HostTensor& output : before) {
      if (!output.shape.empty() && output.shape[0] == rows) output = take_rows(output, kept);
    }
    PlacedInputs placed(case_, fewer, case_.layout, device_);
    seen_.reruns.push_back({"without the first " + counted(first, op.row_noun), before,
                            rerun(placed, kernel_, case_.options)});
  }

  // The graph is recorded over the decoy, so anything that it baked in from the host shows.
  void replay_graph() {
    placed_.load(Contents::kDecoy);
    Results results;
    const auto replay = device_.capture([&] { results = placed_.call(kernel_, case_.options); });
    if (!replay) return;
    placed_.load(Contents::kReal);
    replay();
    device_.synchronize();
    compare("when replayed as a CUDA graph", on_host(results));
  }

  const Case& case_;
  const Inputs& inputs_;
  const Kernel& kernel_;
  Device& device_;
  Observation& seen_;
  PlacedInputs placed_;
};

}  // namespace

c10::IValue argument_value(const Argument& argument, const Inputs& inputs,
                           const DeviceTensors& tensors) {
  if (argument.is_tensor()) {
    return tensors.contains(argument.name) ? c10::IValue(tensors.at(argument.name)) : c10::IValue();
  }
  const Json& value = inputs.scalars.at(argument.name);
  if (argument.kind == Kind::kInteger) return value.get<int64_t>();
  if (argument.kind == Kind::kNumber) return value.get<double>();
  if (argument.kind == Kind::kFlag) return value.get<bool>();
  if (argument.kind == Kind::kText) return value.get<std::string>();
  if (argument.kind == Kind::kDType) return to_torch(parse_dtype(plain(value)));
  if (argument.kind == Kind::kSizes) return value.get<Shape>();
  DeviceTensors parts;
  for (const auto& [name, tensor] : tensors) {
    if (name.starts_with(argument.name + "."))
      parts[name.substr(argument.name.size() + 1)] = tensor;
  }
  // A GPT-2 is the only object that an op takes.
  return make_gpt2({value.at("heads"), value.at("layer_norm_eps"), parts});
}

std::unique_ptr<Subject> open_torch_subject(const std::string& device) {
  return std::make_unique<TorchSubject>(open_device(device));
}

Json TorchSubject::select(const Case& c) {
  if (op_of(c).device_kind) throw UsageError(c.op + " runs only on a device such as ggml:CPU");
  if (is_given_) return kernel_.defaults;
  // A file or a kernel that turns flush-to-zero on does so for the kernels alone.
  if (!floats_) std::fegetenv(&floats_.emplace());
  std::fesetenv(FE_DFL_ENV);
  kernel_ = watched(find_kernel(c.kernel, op_of(c)));
  kernel_.call = [this, call = kernel_.call](std::vector<c10::IValue> values, const Json& options) {
    const reference::FloatEnvironment floats(&floats_.value());
    const auto keep = c10::make_scope_exit([this] { std::fegetenv(&floats_.value()); });
    return call(std::move(values), options);
  };
  return kernel_.defaults;
}

Observation TorchSubject::observe(const Case& c, const Inputs& inputs) {
  const Tf32Scope precision(c.contract.tf32);
  // A backward pass stays on this thread, where the probes are.
  c10::AutogradState& autograd = c10::AutogradState::get_tls_state();
  const auto restore =
      c10::make_scope_exit([&autograd, usual = autograd.get_multithreading_enabled()] {
        autograd.set_multithreading_enabled(usual);
      });
  autograd.set_multithreading_enabled(false);
  Observation seen;
  seen.probes = {Probe::kCalls, Probe::kOutputDevices, Probe::kMemory};
  Caller caller(c, inputs, kernel_, *device_, seen);
  std::string during;
  if (c.extras.constants && kernel_.constants) seen.constants = kernel_.constants();
  try {
    caller.make_earlier_calls();
    caller.repeat_calls();
    for (const Invariance& invariance : c.invariant) {
      during = fmt::format(" while the invariance \"{}\" was tried", invariance.kind);
      caller.vary(invariance);
    }
  } catch (const UsageError&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    seen.thrown = fmt::format("{:.2000}", message_of(error));
    seen.crash = fmt::format("the call threw an exception{}: {}", during, seen.thrown);
  }
  seen.is_process_damaged =
      seen.memory.overrun_allocations > 0 || (seen.crash && device_->has_streams());
  return seen;
}

}  // namespace guardbit::harness
