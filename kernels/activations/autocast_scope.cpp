#include "kernels/activations/autocast_scope.h"

#include <ATen/autocast_mode.h>

namespace guardbit {

AutocastScope::AutocastScope(c10::DeviceType device, bool enabled)
    : device_(device),
      was_enabled_(at::autocast::is_autocast_enabled(device)),
      previous_dtype_(at::autocast::get_autocast_dtype(device)),
      cache_was_enabled_(at::autocast::is_autocast_cache_enabled()) {
  at::autocast::set_autocast_enabled(device, enabled);
  // CUDA and MPS default to f16.
  at::autocast::set_autocast_dtype(device, at::kBFloat16);
  // The cache is keyed by tensor alone, so an outer scope's f16 casts must not mix with ours.
  const bool outermost = at::autocast::increment_nesting() == 1;
  if (!outermost && previous_dtype_ != at::kBFloat16) {
    at::autocast::set_autocast_cache_enabled(false);
  }
}

AutocastScope::~AutocastScope() {
  if (at::autocast::decrement_nesting() == 0) at::autocast::clear_cache();
  at::autocast::set_autocast_enabled(device_, was_enabled_);
  at::autocast::set_autocast_dtype(device_, previous_dtype_);
  at::autocast::set_autocast_cache_enabled(cache_was_enabled_);
}

}  // namespace guardbit
