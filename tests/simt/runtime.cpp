// Stands in for kernels/cuda/runtime.cpp: offers the CUDA ops as simt::NAME, for CPU tensors.
#include "kernels/cuda/runtime.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <string>

#include "kernels/cuda/ops.h"
#include "tests/simt/block.h"

namespace guardbit::cuda {

Queue current_queue(at::Device /*device*/) {
  return {nullptr, simt::machine().multiprocessors, simt::machine().shared_bytes};
}

void matmul(const at::Tensor& out, const at::Tensor& a, const at::Tensor& b, bool accumulate) {
  const auto suits_cublas = [](const at::Tensor& m) {
    return m.stride(0) == 1 || m.stride(1) == 1;
  };
  TORCH_CHECK(out.stride(1) == 1 && suits_cublas(a) && suits_cublas(b) && a.numel() > 0 &&
                  b.numel() > 0 && a.dtype() == b.dtype(),
              "matmul: cuBLAS would not take these operands");
  TORCH_CHECK(!accumulate || out.scalar_type() == at::kFloat,
              "matmul: cuBLAS would round twice when adding to a 16-bit result");
  const at::Tensor product = a.to(at::kFloat).mm(b.to(at::kFloat));
  out.copy_(accumulate ? product.add_(out) : product);
}

TORCH_LIBRARY(simt, library) {
  for (const std::string name :
       {"capture_copy", "dequantize_4bit", "expert_matmul", "gemm_4bit", "lm_head",
        "lm_head_backward", "_lm_head_with_sums", "_lm_head_backward_from_sums", "moe_ffn"}) {
    const std::string original = "guardbit::" + name;
    library.def(c10::Dispatcher::singleton()
                    .findSchemaOrThrow(original.c_str(), "")
                    .schema()
                    .cloneWithName("simt::" + name, ""));
  }
}

TORCH_LIBRARY_IMPL(simt, CPU, library) { register_ops(library); }

}  // namespace guardbit::cuda
