// Binds the kernels to PyTorch's CUDA backend: its streams, its cuBLAS handle and its dispatch key.
#include "kernels/cuda/runtime.h"

#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/Exceptions.h>
#include <c10/cuda/CUDAStream.h>

#include <algorithm>

#include "kernels/cuda/ops.h"

namespace guardbit::cuda {
namespace {

cudaDataType cuda_type(const at::Tensor& tensor) {
  if (tensor.scalar_type() == at::kFloat) return CUDA_R_32F;
  return tensor.scalar_type() == at::kHalf ? CUDA_R_16F : CUDA_R_16BF;
}

/// How cuBLAS, which is column-major, finds the transpose of a matrix.
struct Operand {
  cublasOperation_t operation;
  int64_t leading;
};

Operand describe(const at::Tensor& m) {
  if (m.stride(1) == 1) return {CUBLAS_OP_N, std::max(m.stride(0), m.size(1))};
  return {CUBLAS_OP_T, std::max(m.stride(1), m.size(0))};
}

}  // namespace

Queue current_queue(at::Device device) {
  const cudaDeviceProp& gpu = *at::cuda::getDeviceProperties(device.index());
  return {c10::cuda::getCurrentCUDAStream(device.index()).stream(), gpu.multiProcessorCount,
          static_cast<int>(gpu.sharedMemPerBlockOptin)};
}

void matmul(const at::Tensor& out, const at::Tensor& a, const at::Tensor& b, bool accumulate) {
  const Operand left = describe(b);
  const Operand right = describe(a);
  const float alpha = 1;
  const float beta = accumulate ? 1 : 0;

  cublasHandle_t handle = at::cuda::getCurrentCUDABlasHandle();
  cublasMath_t callers_mode{};
  TORCH_CUDABLAS_CHECK(cublasGetMathMode(handle, &callers_mode));
  // The default mode, which has no tf32, less its 16-bit split-K sums.
  TORCH_CUDABLAS_CHECK(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
  const cublasStatus_t status =
      cublasGemmEx_64(handle, left.operation, right.operation, out.size(1), out.size(0), a.size(1),
                      &alpha, b.const_data_ptr(), cuda_type(b), left.leading, a.const_data_ptr(),
                      cuda_type(a), right.leading, &beta, out.data_ptr(), cuda_type(out),
                      describe(out).leading, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  TORCH_CUDABLAS_CHECK(cublasSetMathMode(handle, callers_mode));
  TORCH_CUDABLAS_CHECK(status);
}

TORCH_LIBRARY_IMPL(guardbit, CUDA, library) { register_ops(library); }

}  // namespace guardbit::cuda
