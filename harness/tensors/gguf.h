// Reading one tensor of a GGUF file.
#pragma once

#include <filesystem>
#include <string>

#include "harness/tensors/host_tensor.h"

namespace guardbit::harness {

struct GgufTensor {
  std::string format;  ///< The name of its preset.
  HostTensor blocks;   ///< uint8, with the axes in PyTorch's order.
};

/// By its first bytes.
bool is_gguf(const std::filesystem::path& file);

/// A malformed file, or a tensor of a type that has no preset, is a UsageError.
GgufTensor read_gguf(const std::filesystem::path& file, const std::string& tensor);

}  // namespace guardbit::harness
