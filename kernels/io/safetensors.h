// Reads and writes the safetensors format.
#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <map>
#include <string>

namespace guardbit {

struct TensorFile {
  std::map<std::string, at::Tensor> tensors;
  std::map<std::string, std::string> metadata;
};

/// Reads a file into host tensors. A malformed file throws an error that names it and the cause.
TensorFile read_safetensors(const std::filesystem::path& path);

/// Writes the tensors densely, from any device.
void write_safetensors(const std::filesystem::path& path, const TensorFile& file);

}  // namespace guardbit
