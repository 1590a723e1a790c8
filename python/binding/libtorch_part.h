// What the extension asks of the LibTorch part. libtorch_part.cpp is a library of its own.
#pragma once

#include "harness/probes/subject.h"
#include "python/binding/objects.h"

namespace guardbit::python {

/// An `adapt` takes the number of an op's arguments and their structure. It gives the kernel's
/// defaults, its call, and a function that finds its constants.
class LibTorchPart {
 public:
  virtual ~LibTorchPart() = default;
  /// The thread has PyTorch's default state for as long as the result lives.
  virtual std::shared_ptr<void> default_state() const = 0;
  virtual harness::DeviceInfo device_info(const std::string& device) const = 0;
  /// If `adapt` is None, the kernel is the dispatcher's op of that name.
  virtual std::unique_ptr<harness::Subject> subject(const std::string& device,
                                                    const std::string& name, const Object& adapt,
                                                    const harness::Op& op) const = 0;
  virtual void register_kernel(const std::string& name, const Object& adapt) const = 0;
};

extern "C" __attribute__((visibility("default"))) const LibTorchPart* guardbit_libtorch_part();

}  // namespace guardbit::python
