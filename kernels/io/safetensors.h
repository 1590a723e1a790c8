// Reads and writes the safetensors format.
#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <map>
#include <string>

#include "kernels/io/errors.h"
#include "kernels/io/safetensors_format.h"

namespace guardbit {

struct TensorFile {
  std::map<std::string, at::Tensor> tensors;
  std::map<std::string, std::string> metadata;
};

/// Returns `work()`. Any error from it becomes a c10::ValueError.
template <class Work>
auto with_value_errors(Work work) {
  try {
    return work();
  } catch (const std::exception& error) {
    TORCH_CHECK_VALUE(false, without_stack_trace(error));
  }
}

/// Reads a file or a folder into host tensors, as read_stored_tensors describes.
TensorFile read_safetensors(const std::filesystem::path& path,
                            const TensorFilter& wanted = nullptr);

/// Writes the tensors densely, from any device.
void write_safetensors(const std::filesystem::path& path, const TensorFile& file);

}  // namespace guardbit
