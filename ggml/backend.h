// Runs single nodes on a device, between guards.
#pragma once

#include <ggml-backend.h>

#include "ggml/adapter.h"

namespace guardbit::ggml {

std::unique_ptr<Backend> open_backend(ggml_backend_dev_t device);

/// The buffer types in which a device keeps weights in an order of its own.
std::vector<ggml_backend_buffer_type_t> extra_buffer_types(ggml_backend_dev_t device);

/// A ggml_log_callback that prints only errors.
void log_errors(ggml_log_level level, const char* text, void* unused);

/// A function that a device's backend may offer, or null.
template <typename Function>
Function offered(ggml_backend_dev_t device, const char* name) {
  return reinterpret_cast<Function>(
      ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), name));
}

}  // namespace guardbit::ggml
