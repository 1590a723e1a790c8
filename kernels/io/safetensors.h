// Reads and writes the safetensors format.
#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace guardbit {

struct TensorFile {
  std::map<std::string, at::Tensor> tensors;
  std::map<std::string, std::string> metadata;
  std::vector<std::string> skipped = {};  ///< The tensors that were not asked for.
};

/// Whether to load the tensor of this name.
using TensorFilter = std::function<bool(const std::string&)>;

/// Reads a file into host tensors, or the files of a folder: those that its
/// model.safetensors.index.json names, or else all. A malformed file throws an error that names it
/// and the cause. A tensor that is not `wanted` is not loaded, and may have any dtype.
TensorFile read_safetensors(const std::filesystem::path& path,
                            const TensorFilter& wanted = nullptr);

/// By its name. A hidden file, such as the ._NAME that macOS leaves, is none.
bool is_safetensors(const std::filesystem::path& file);

/// Writes the tensors densely, from any device.
void write_safetensors(const std::filesystem::path& path, const TensorFile& file);

}  // namespace guardbit
