// What calls a kernel and says what it saw. probes/torch/ implements it on LibTorch.
#pragma once

#include <exception>
#include <filesystem>
#include <memory>
#include <string>

#include "harness/cases/case.h"
#include "harness/ops/op.h"
#include "harness/probes/observation.h"
#include "harness/results/result.h"

namespace guardbit::harness {

class Subject {
 public:
  virtual ~Subject() = default;

  virtual DeviceInfo device() const = 0;
  /// As Observation::output_devices spells it, such as "cuda:0".
  virtual std::string device_name() const = 0;

  /// Chooses the case's kernel, and returns its options with their defaults. An unknown kernel is a
  /// UsageError.
  virtual Json select(const Case& c) = 0;
  /// Makes all of the case's calls of that kernel, on these inputs.
  virtual Observation observe(const Case& c, const Inputs& inputs) = 0;
};

/// LibTorch on a device, with its precision switches off. An absent device is a UsageError.
std::unique_ptr<Subject> open_subject(const std::string& device);

/// The names of all the kernels that it can select, in order.
Names kernel_names();

/// Loads a shared library, so that the kernels it registers can be run.
void* load_library(const std::filesystem::path& file);

/// What an exception says, without PyTorch's stack trace.
std::string message_of(const std::exception& error);

}  // namespace guardbit::harness
