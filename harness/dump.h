// Files of named tensors.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "harness/host_tensor.h"

namespace guardbit::harness {

/// Tensors by name, and text by name: the contents of a dump.
struct Dump {
  std::map<std::string, HostTensor> tensors;
  std::map<std::string, std::string> metadata;
};

/// Reads a safetensors file, a .npy file, or a folder of .npy files, each named after its tensor.
Dump read_dump(const std::filesystem::path& path);

/// Writes safetensors. The file appears whole or not at all.
void write_dump(const Dump& dump, const std::filesystem::path& file);

}  // namespace guardbit::harness
