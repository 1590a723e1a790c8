// The ops that have CUDA kernels.
#pragma once

#include <torch/library.h>

namespace guardbit::cuda {

void register_capture_copy(torch::Library& library);
void register_gemm_4bit(torch::Library& library);
void register_lm_head(torch::Library& library);
void register_moe(torch::Library& library);

/// Gives `library` the implementation of each of them.
inline void register_ops(torch::Library& library) {
  register_capture_copy(library);
  register_gemm_4bit(library);
  register_lm_head(library);
  register_moe(library);
}

}  // namespace guardbit::cuda
