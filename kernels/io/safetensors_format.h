// The safetensors format, for tensors of any library.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace guardbit {

struct StoredTensor {
  std::string name;
  std::string dtype;  ///< As the format spells it, such as "BF16".
  std::vector<int64_t> shape;
  int64_t bytes = 0;
  const void* data = nullptr;  ///< Only for writing.
};

/// What a file holds besides the tensors that were loaded.
struct SafetensorsRest {
  std::map<std::string, std::string> metadata;
  std::vector<std::string> skipped;
};

/// Whether to load the tensor of this name.
using TensorFilter = std::function<bool(const std::string&)>;

/// Reads a file, or the files of a folder: those that its model.safetensors.index.json names, or
/// else all. Each tensor goes into the memory that `allocate` gives. One that is not `wanted` is
/// not loaded, and may have any dtype. A malformed file throws an error that names it and the
/// cause.
SafetensorsRest read_stored_tensors(const std::filesystem::path& path, const TensorFilter& wanted,
                                    const std::function<void*(const StoredTensor&)>& allocate);

void write_stored_tensors(const std::filesystem::path& path, std::vector<StoredTensor> tensors,
                          const std::map<std::string, std::string>& metadata);

/// By its name. A hidden file, such as the ._NAME that macOS leaves, is none.
bool is_safetensors(const std::filesystem::path& file);

}  // namespace guardbit
