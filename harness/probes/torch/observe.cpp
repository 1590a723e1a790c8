#include "harness/probes/torch/observe.h"

#include <ATen/Parallel.h>
#include <ATen/core/ivalue.h>
#include <ATen/ops/ones_like.h>
#include <c10/core/AutogradState.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "harness/probes/libtorch.h"
#include "harness/probes/torch/arena.h"
#include "harness/probes/torch/call_probe.h"
#include "harness/probes/torch/caller_state.h"
#include "harness/probes/torch/gradients.h"
#include "harness/probes/torch/process_state.h"
#include "harness/probes/torch/tensor.h"
#include "kernels/activations/gpt2.h"

namespace guardbit::harness {
namespace {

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

class PlacedTensors final : public PlacedInputs {
 public:
  PlacedTensors(const Case& c, const Inputs& inputs, const std::string& layout,
                const Kernel& kernel, Device& device)
      : case_(c),
        op_(op_of(c)),
        kernel_(kernel),
        device_(device),
        arena_(op_, inputs, layout, device.torch_device()) {
    for (const Argument& argument : op_.arguments)
      arguments_.push_back(argument_value(argument, inputs, arena_.tensors()));
  }

  DeviceResults probe(const CallSettings& how, CallRecord& record, MemoryFaults& faults) override {
    const std::optional<Kernel> other =
        how.other_kernel ? std::optional(find_kernel(*how.other_kernel, op_)) : std::nullopt;
    load(how.contents);
    Results results;
    const ProcessWatch watch(case_, device_.torch_device(), record);
    const auto kernel_call = [&] {
      try {
        results = call(other ? *other : kernel_, how.options);
      } catch (const std::bad_alloc& error) {  // Anywhere else, it is guardbit that lacks memory.
        throw std::runtime_error(error.what());
      } catch (const c10::Error& error) {  // Its stack trace is slow to spell out.
        throw std::runtime_error(error.what_without_backtrace());
      }
    };
    probe_call(device_, how.poison, how.takes_printed, kernel_call, record, faults);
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
    Names devices;
    for (const at::Tensor& result : results) devices.push_back(result.device().str());
    return {[results] { return on_host(results); }, devices};
  }

  // Anything that the graph baked in from the host shows.
  std::optional<Tensors> replay_graph(const Json& options) override {
    load(Contents::kDecoy);
    Results results;
    const auto replay = device_.capture([&] { results = call(kernel_, options); });
    if (!replay) return std::nullopt;
    load(Contents::kReal);
    replay();
    device_.synchronize();
    return on_host(results);
  }

 private:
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
  const Kernel& kernel_;
  Device& device_;
  Arena arena_;
  std::vector<c10::IValue> arguments_;
};

class LibTorchKernel final : public KernelOnDevice {
 public:
  LibTorchKernel(const Kernel& kernel, Device& device) : kernel_(kernel), device_(device) {}

  std::unique_ptr<PlacedInputs> place(const Case& c, const Inputs& inputs,
                                      const std::string& layout) override {
    return std::make_unique<PlacedTensors>(c, inputs, layout, kernel_, device_);
  }

  std::optional<int> exchange_threads(int threads) override {
    if (device_.has_streams()) return std::nullopt;
    const int before = at::get_num_threads();
    at::set_num_threads(threads);
    return before;
  }

  int64_t live_bytes() override {
    if (kernel_.collect_garbage) kernel_.collect_garbage();
    device_.begin_call(kPoison[0]);
    return device_.end_call().live_bytes.value_or(0);
  }

 private:
  const Kernel& kernel_;
  Device& device_;
};

// The user's files are loaded afterwards, and may put tensors on the current device.
std::unique_ptr<Subject> open_in_worker(const std::string& name) {
  std::unique_ptr<Device> device = open_device(name);
  device->make_current();
  return std::make_unique<TorchSubject>(std::move(device));
}

const bool kOffered = [] {
  torch_kernels() = {open_in_worker, kernel_names};
  return true;
}();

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

std::unique_ptr<Subject> borrowed_subject(const std::string& device,
                                          const std::function<Kernel()>& find) {
  struct InDefaultState : CallerState, TorchSubject {
    InDefaultState(const std::string& name, const std::function<Kernel()>& find)
        : TorchSubject(borrow_device(name), applied_to(watched(find()))) {}
  };
  return std::make_unique<InDefaultState>(device, find);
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
  seen.probes = {Probe::kCalls,   Probe::kOutputDevices, Probe::kMemory,
                 Probe::kProcess, Probe::kStreams,       Probe::kWarnings};
  if (device_->shows_allocations()) seen.probes.insert(Probe::kAllocations);
  if (c.extras.constants && kernel_.constants) seen.constants = kernel_.constants();
  LibTorchKernel kernel(kernel_, *device_);
  make_calls(c, inputs, kernel, seen);
  seen.is_process_damaged =
      seen.memory.overrun_allocations > 0 || (seen.crash && device_->has_streams());
  return seen;
}

}  // namespace guardbit::harness
