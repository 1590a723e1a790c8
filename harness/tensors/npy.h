// Reads NumPy's .npy format.
#pragma once

#include <filesystem>

#include "harness/tensors/host_tensor.h"

namespace guardbit::harness {

bool is_npy(const std::filesystem::path& file);

/// Either byte order and either axis order. NumPy has no bfloat16, so two raw bytes and 16-bit
/// integers are read as that, and one raw byte as float8_e4m3fn. A malformed file is a UsageError
/// that names it and the cause.
HostTensor read_npy(const std::filesystem::path& file);

}  // namespace guardbit::harness
