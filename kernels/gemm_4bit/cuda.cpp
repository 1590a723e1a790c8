// gemm_4bit and dequantize_4bit on CUDA.
#include "kernels/gemm_4bit/cuda.h"

#include <ATen/ops/add.h>

#include <algorithm>
#include <bit>

#include "kernels/cuda/glue.h"
#include "kernels/cuda/ops.h"
#include "kernels/gemm_4bit/front.h"
#include "kernels/observer.h"

namespace guardbit::cuda {
namespace {

using OptionalTensor = std::optional<at::Tensor>;

/// Dense forms of a quantised weight's tensors.
class DenseWeight {
 public:
  DenseWeight(const QuantSizes& sizes, const at::Tensor& packed, const at::Tensor& absmax,
              const OptionalTensor& absmax_8bit, const OptionalTensor& absmax_code,
              const OptionalTensor& absmax_offset)
      : sizes_(sizes), codes_(dense(packed_bytes(packed))), absmax_(absmax.contiguous()) {
    if (!sizes.nested) return;
    absmax_8bit_ = absmax_8bit->contiguous();
    absmax_code_ = absmax_code->contiguous();
    absmax_offset_ = absmax_offset->to(at::kFloat);
  }

  /// The kernels' view of it, which lasts as long as this object.
  PackedWeight view(int64_t rows, int64_t depth) const {
    PackedWeight w{};
    w.codes = codes_.const_data_ptr<uint8_t>();
    w.rows = rows;
    w.depth = depth;
    w.block_shift = std::countr_zero(static_cast<uint64_t>(sizes_.blocksize));
    w.absmax = absmax_.const_data_ptr<float>();
    if (sizes_.nested) {
      w.absmax_8bit = absmax_8bit_.const_data_ptr<uint8_t>();
      w.absmax_code = absmax_code_.const_data_ptr<float>();
      w.absmax_offset = absmax_offset_.const_data_ptr<float>();
    }
    std::ranges::copy(code_table(sizes_.type), w.table);
    return w;
  }

 private:
  QuantSizes sizes_;
  at::Tensor codes_, absmax_, absmax_8bit_, absmax_code_, absmax_offset_;
};

at::Tensor gemm_4bit(const at::Tensor& a, const at::Tensor& packed, at::IntArrayRef shape,
                     const at::Tensor& absmax, int64_t blocksize, std::string_view quant_type,
                     const OptionalTensor& bias, const OptionalTensor& absmax_8bit,
                     const OptionalTensor& absmax_code, const OptionalTensor& absmax_offset) {
  const Gemm4bitSizes sizes = check_gemm_4bit(a, packed, shape, absmax, blocksize, quant_type, bias,
                                              absmax_8bit, absmax_code, absmax_offset);
  const CallScope scope(a);
  const DType dtype = dtype_of(a);
  const bool fused = may_fuse(
      sizes.m <= max_fused_batch(dtype) && sizes.weight.elements <= kMostFusedWeights, sizes);
  announce_path(fused ? "fused" : "dequantize");
  at::Tensor out = a.new_empty(gemm_4bit_shape(a, sizes));
  if (sizes.m == 0) return out;

  const DenseWeight tensors(sizes.weight, packed, absmax, absmax_8bit, absmax_code, absmax_offset);
  const PackedWeight weight = tensors.view(sizes.n, sizes.k);
  const at::Tensor rows = dense(a);
  if (fused) {
    const at::Tensor dense_bias = bias ? bias->contiguous() : at::Tensor();
    static const bool may_round_codes = is_switched_on("GUARDBIT_CUDA_ROUND_CODES");
    launch_fused_gemm(scope.queue(), dtype,
                      {weight, rows.const_data_ptr(), bias ? dense_bias.const_data_ptr() : nullptr,
                       out.data_ptr(), static_cast<int>(sizes.m), may_round_codes});
    return out;
  }
  const at::Tensor decoded = a.new_empty({sizes.n, sizes.k});
  launch_dequantize(scope.queue(), dtype, weight, decoded.data_ptr());
  // With a bias the product stays in f32, so that the output is still rounded once.
  const at::Tensor product =
      bias && out.scalar_type() != at::kFloat ? scratch(a, out.sizes(), at::kFloat) : out;
  matmul(matrix(product, sizes.m, sizes.n), matrix(rows, sizes.m, sizes.k), decoded.t(), false);
  if (bias) at::add_out(out, product, *bias);
  return out;
}

at::Tensor dequantize_4bit(const at::Tensor& packed, at::IntArrayRef shape,
                           const at::Tensor& absmax, int64_t blocksize, std::string_view quant_type,
                           at::ScalarType dtype, const OptionalTensor& absmax_8bit,
                           const OptionalTensor& absmax_code, const OptionalTensor& absmax_offset) {
  const QuantSizes sizes = check_dequantize_4bit(packed, shape, absmax, blocksize, quant_type,
                                                 dtype, absmax_8bit, absmax_code, absmax_offset);
  const CallScope scope(packed);
  announce_path("dequantize");
  at::Tensor out = scratch(packed, shape, dtype);
  const DenseWeight tensors(sizes, packed, absmax, absmax_8bit, absmax_code, absmax_offset);
  launch_dequantize(scope.queue(), dtype_of(dtype), tensors.view(1, sizes.elements),
                    out.data_ptr());
  return out;
}

}  // namespace

void register_gemm_4bit(torch::Library& library) {
  library.impl("gemm_4bit", gemm_4bit);
  library.impl("dequantize_4bit", dequantize_4bit);
}

}  // namespace guardbit::cuda
