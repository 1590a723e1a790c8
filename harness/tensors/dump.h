// Files of named tensors.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "harness/base/names.h"
#include "harness/tensors/host_tensor.h"

namespace guardbit::harness {

/// Tensors by name, and text by name: the contents of a dump.
struct Dump {
  std::map<std::string, HostTensor> tensors;
  std::map<std::string, std::string> metadata;
  Names skipped = {};  ///< The tensors that were not asked for.
};

/// Reads a safetensors file, a .npy file that is named after its tensor, or a folder of either.
/// With `wanted`, only those tensors are loaded.
Dump read_dump(const std::filesystem::path& path,
               const std::function<bool(const std::string& name)>& wanted = nullptr);

/// Writes safetensors. The file appears whole or not at all.
void write_dump(const Dump& dump, const std::filesystem::path& file);

}  // namespace guardbit::harness
