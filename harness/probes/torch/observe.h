// Calls a kernel as a case says, under every probe.
#pragma once

#include "harness/cases/case.h"
#include "harness/probes/observation.h"
#include "harness/probes/torch/device.h"
#include "harness/probes/torch/kernel.h"
#include "reference/execution/float_environment.h"

namespace guardbit::harness {

/// An argument as a kernel takes it. `tensors` are those of `inputs`, on the device.
c10::IValue argument_value(const Argument& argument, const Inputs& inputs,
                           const std::map<std::string, at::Tensor>& tensors);

/// For a kernel in the caller's process. While it lives, the thread has PyTorch's default state,
/// and the kernel gets the caller's. `find` is called in the default state.
std::unique_ptr<Subject> borrowed_subject(const std::string& device,
                                          const std::function<Kernel()>& find);

class TorchSubject : public Subject {
 public:
  /// Calls `kernel` if one is given, and otherwise the one that each case names.
  explicit TorchSubject(std::unique_ptr<Device> device, std::optional<Kernel> kernel = std::nullopt)
      : device_(std::move(device)),
        is_given_(kernel),
        kernel_(std::move(kernel).value_or(Kernel())) {}

  DeviceInfo device() const override { return device_->info(); }
  std::string device_name() const override { return device_->torch_device().str(); }
  Json select(const Case& c) override;
  Observation observe(const Case& c, const Inputs& inputs) override;

 private:
  std::unique_ptr<Device> device_;
  bool is_given_;
  Kernel kernel_;
  std::optional<std::fenv_t> floats_;  // As the kernels that it found, or their files, left it.
};

}  // namespace guardbit::harness
