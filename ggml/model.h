// Runs a GGUF model through llama.
#pragma once

#include <ggml-backend.h>

#include "ggml/adapter.h"

namespace guardbit::ggml {

std::unique_ptr<Model> load_model(const std::string& file, ggml_backend_dev_t device,
                                  const std::string& prompt);

}  // namespace guardbit::ggml
