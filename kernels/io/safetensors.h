// Reads and writes the safetensors format.
#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <map>
#include <string>

#include "kernels/io/safetensors_format.h"

namespace guardbit {

struct TensorFile {
  std::map<std::string, at::Tensor> tensors;
  std::map<std::string, std::string> metadata;
};

/// Reads a file or a folder into host tensors, as read_stored_tensors describes.
TensorFile read_safetensors(const std::filesystem::path& path,
                            const TensorFilter& wanted = nullptr);

/// Writes the tensors densely, from any device.
void write_safetensors(const std::filesystem::path& path, const TensorFile& file);

}  // namespace guardbit
