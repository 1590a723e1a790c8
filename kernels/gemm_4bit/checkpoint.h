// Reads a 4-bit layer as bitsandbytes saves it.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kernels/io/safetensors.h"

namespace guardbit {

/// The weight's share of gemm_4bit's arguments, under the same names.
struct Weight4bit {
  at::Tensor packed;
  std::vector<int64_t> shape;
  at::Tensor absmax;
  int64_t blocksize = 0;
  std::string quant_type;
  std::optional<at::Tensor> absmax_8bit;
  std::optional<at::Tensor> absmax_code;
  std::optional<at::Tensor> absmax_offset;
};

/// Collects the layer whose packed weight is stored as `layer + ".weight"`.
Weight4bit read_weight_4bit(const TensorFile& file, const std::string& layer);

}  // namespace guardbit
