// A device that kernels run on, with the probes that only it can provide.
#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "harness/base/paths.h"
#include "harness/probes/subject.h"

namespace guardbit::harness {

/// What a device saw of one call.
struct DeviceRecord {
  std::optional<int64_t> peak_bytes;
  int64_t overrun_allocations = 0;
  std::optional<int64_t> live_bytes = std::nullopt;
};

class Device {
 public:
  virtual ~Device() = default;

  virtual c10::Device torch_device() const = 0;
  virtual DeviceInfo info() const = 0;

  /// Makes it the current one of its kind, for the rest of the process.
  virtual void make_current() {}
  /// Whether begin_call and end_call see its allocations.
  virtual bool shows_allocations() const { return !torch_device().is_mps(); }

  /// Runs before each call's inputs are loaded.
  virtual void prepare() {}
  /// Until end_call, fills new allocations with `poison` and measures them.
  virtual void begin_call(uint8_t poison);
  virtual DeviceRecord end_call();

  /// Whether a kernel can leave work on a stream other than its caller's.
  virtual bool has_streams() const { return false; }
  /// Waits for every stream.
  virtual void synchronize() {}

  /// Records `call` as a graph and returns what replays it; nothing if the device has no graphs.
  virtual std::function<void()> capture(const std::function<void()>& /*call*/) { return {}; }
};

/// Opens "cpu", "sim", "cuda", "cuda:N" or "mps". An absent device is a UsageError that says why.
std::unique_ptr<Device> open_device(const std::string& name);

/// As open_device, but PyTorch's precision switches stay as the program set them.
std::unique_ptr<Device> borrow_device(const std::string& name);

/// Lets float32 products run as tf32 while it lives, if `tf32` is set.
class Tf32Scope {
 public:
  explicit Tf32Scope(bool tf32);
  ~Tf32Scope();
  Tf32Scope(const Tf32Scope&) = delete;
  Tf32Scope& operator=(const Tf32Scope&) = delete;

 private:
  std::function<void()> restore_;
};

/// The part of a fingerprint that all devices share: versions and precision switches.
Json software_fingerprint();

}  // namespace guardbit::harness
