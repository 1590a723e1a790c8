// The C++ counterpart of `with torch.autocast(device_type, torch.bfloat16, enabled)`.
#pragma once

#include <c10/core/DeviceType.h>
#include <c10/core/ScalarType.h>

namespace guardbit {

/// Turns bf16 autocast on or off for one device type on this thread, until the scope ends.
/// Scopes nest, with Python's too; leaving the outermost clears the cache of cast weights.
class AutocastScope {
 public:
  AutocastScope(c10::DeviceType device, bool enabled);
  ~AutocastScope();
  AutocastScope(const AutocastScope&) = delete;
  AutocastScope& operator=(const AutocastScope&) = delete;

 private:
  c10::DeviceType device_;
  bool was_enabled_;
  c10::ScalarType previous_dtype_;
  bool cache_was_enabled_;
};

}  // namespace guardbit
