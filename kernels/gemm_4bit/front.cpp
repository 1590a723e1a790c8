#include "kernels/gemm_4bit/front.h"

#include <c10/util/safe_numerics.h>
#include <torch/library.h>

#include <bit>
#include <mutex>
#include <set>
#include <utility>

#include "kernels/dispatch.h"
#include "kernels/gemm_4bit/simd.h"
#include "kernels/support.h"

namespace guardbit {
namespace {

QuantSizes check_format(std::string_view op, int64_t elements, int64_t blocksize,
                        std::string_view quant_type) {
  TORCH_CHECK_VALUE(blocksize >= kSmallestBlocksize && blocksize <= kLargestBlocksize &&
                        std::has_single_bit(static_cast<uint64_t>(blocksize)),
                    op, ": blocksize must be a power of two from ", kSmallestBlocksize, " to ",
                    kLargestBlocksize, ", got ", blocksize);
  TORCH_CHECK_VALUE(quant_type == "nf4" || quant_type == "fp4", op,
                    ": quant_type must be nf4 or fp4, got \"", quant_type, "\"");
  return {.type = quant_type == "nf4" ? QuantType::kNf4 : QuantType::kFp4,
          .elements = elements,
          .blocksize = blocksize,
          .blocks = ceil_div(elements, blocksize),
          .nested = false};
}

int64_t count_elements(std::string_view op, at::IntArrayRef shape) {
  int64_t elements = 1;
  for (const int64_t size : shape) {
    TORCH_CHECK_VALUE(size >= 0 && !c10::mul_overflows(elements, size, &elements), op,
                      ": shape must have no negative size and under 2^63 elements, got ", shape);
  }
  return elements;
}

QuantSizes check_weight(std::string_view op, const ArgumentCheck& check, const at::Tensor& packed,
                        at::IntArrayRef shape, const at::Tensor& absmax, int64_t blocksize,
                        std::string_view quant_type, const std::optional<at::Tensor>& absmax_8bit,
                        const std::optional<at::Tensor>& absmax_code,
                        const std::optional<at::Tensor>& absmax_offset) {
  QuantSizes sizes = check_format(op, count_elements(op, shape), blocksize, quant_type);
  check.dtype("packed", packed, {at::kByte, at::kHalf, at::kBFloat16, at::kFloat});
  check.length("packed", packed, ceil_div(sizes.elements, 2 * packed.element_size()),
               "two codes to a byte");
  check.dtype("absmax", absmax, {at::kFloat});

  sizes.nested = absmax_8bit || absmax_code || absmax_offset;
  if (!sizes.nested) {
    check.length("absmax", absmax, sizes.blocks, "one for each block");
    return sizes;
  }
  TORCH_CHECK_VALUE(absmax_8bit && absmax_code && absmax_offset, op,
                    ": nested scales need absmax_8bit, absmax_code and absmax_offset, got no ",
                    !absmax_8bit   ? "absmax_8bit"
                    : !absmax_code ? "absmax_code"
                                   : "absmax_offset");
  check.length("absmax", absmax, ceil_div(sizes.blocks, kNestedBlocksize),
               "one for each 256 blocks");
  check.dtype("absmax_8bit", *absmax_8bit, {at::kByte});
  check.length("absmax_8bit", *absmax_8bit, sizes.blocks, "one for each block");
  check.dtype("absmax_code", *absmax_code, {at::kFloat});
  check.length("absmax_code", *absmax_code, kNestedCodes, "one for each 8-bit code");
  check.floating("absmax_offset", *absmax_offset);
  check.length("absmax_offset", *absmax_offset, 1, "a scalar");
  return sizes;
}

bool first_fallback(int64_t k, int64_t blocksize) {
  static std::mutex mutex;
  static std::set<std::pair<int64_t, int64_t>> seen;
  const std::lock_guard lock(mutex);
  return seen.emplace(k, blocksize).second;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(guardbit, m) {
  m.def(
      "gemm_4bit(Tensor a, Tensor packed, int[] shape, Tensor absmax, int blocksize, "
      "str quant_type, Tensor? bias=None, Tensor? absmax_8bit=None, Tensor? absmax_code=None, "
      "Tensor? absmax_offset=None) -> Tensor");
  m.def("quantize_4bit(Tensor w, int blocksize, str quant_type) -> (Tensor packed, Tensor absmax)");
  m.def(
      "dequantize_4bit(Tensor packed, int[] shape, Tensor absmax, int blocksize, str quant_type, "
      "ScalarType dtype, Tensor? absmax_8bit=None, Tensor? absmax_code=None, "
      "Tensor? absmax_offset=None) -> Tensor");
}

at::Tensor gemm_4bit(const at::Tensor& a, const at::Tensor& packed, at::IntArrayRef shape,
                     const at::Tensor& absmax, int64_t blocksize, std::string_view quant_type,
                     const std::optional<at::Tensor>& bias,
                     const std::optional<at::Tensor>& absmax_8bit,
                     const std::optional<at::Tensor>& absmax_code,
                     const std::optional<at::Tensor>& absmax_offset) {
  static const auto op = find_op<decltype(gemm_4bit)>("guardbit::gemm_4bit");
  return op.call(a, packed, shape, absmax, blocksize, quant_type, bias, absmax_8bit, absmax_code,
                 absmax_offset);
}

std::tuple<at::Tensor, at::Tensor> quantize_4bit(const at::Tensor& w, int64_t blocksize,
                                                 std::string_view quant_type) {
  static const auto op = find_op<decltype(quantize_4bit)>("guardbit::quantize_4bit");
  return op.call(w, blocksize, quant_type);
}

at::Tensor dequantize_4bit(const at::Tensor& packed, at::IntArrayRef shape,
                           const at::Tensor& absmax, int64_t blocksize, std::string_view quant_type,
                           at::ScalarType dtype, const std::optional<at::Tensor>& absmax_8bit,
                           const std::optional<at::Tensor>& absmax_code,
                           const std::optional<at::Tensor>& absmax_offset) {
  static const auto op = find_op<decltype(dequantize_4bit)>("guardbit::dequantize_4bit");
  return op.call(packed, shape, absmax, blocksize, quant_type, dtype, absmax_8bit, absmax_code,
                 absmax_offset);
}

Gemm4bitSizes check_gemm_4bit(const at::Tensor& a, const at::Tensor& packed, at::IntArrayRef shape,
                              const at::Tensor& absmax, int64_t blocksize,
                              std::string_view quant_type, const std::optional<at::Tensor>& bias,
                              const std::optional<at::Tensor>& absmax_8bit,
                              const std::optional<at::Tensor>& absmax_code,
                              const std::optional<at::Tensor>& absmax_offset) {
  const ArgumentCheck check("gemm_4bit", "a", a);
  check.floating("a", a);
  TORCH_CHECK_VALUE(shape.size() == 2 && shape[0] > 0 && shape[1] > 0,
                    "gemm_4bit: shape must be [N, K], both 1 or more, got ", shape);
  const int64_t n = shape[0];
  const int64_t k = shape[1];
  TORCH_CHECK_VALUE(a.dim() >= 1 && a.size(-1) == k,
                    "gemm_4bit: a must have shape [..., K] = [..., ", k, "], got ", a.sizes());
  if (bias) {
    check.dtype("bias", *bias, {a.scalar_type()});
    check.shape("bias", *bias, "[N]", {n});
  }
  return {a.numel() / k, n, k,
          check_weight("gemm_4bit", check, packed, shape, absmax, blocksize, quant_type,
                       absmax_8bit, absmax_code, absmax_offset)};
}

QuantSizes check_quantize_4bit(const at::Tensor& w, int64_t blocksize,
                               std::string_view quant_type) {
  ArgumentCheck("quantize_4bit", "w", w).floating("w", w);
  return check_format("quantize_4bit", w.numel(), blocksize, quant_type);
}

QuantSizes check_dequantize_4bit(const at::Tensor& packed, at::IntArrayRef shape,
                                 const at::Tensor& absmax, int64_t blocksize,
                                 std::string_view quant_type, at::ScalarType dtype,
                                 const std::optional<at::Tensor>& absmax_8bit,
                                 const std::optional<at::Tensor>& absmax_code,
                                 const std::optional<at::Tensor>& absmax_offset) {
  TORCH_CHECK_TYPE(is_working_dtype(dtype),
                   "dequantize_4bit: dtype must be float32 or bfloat16 or float16, got ",
                   dtype_name(dtype));
  return check_weight("dequantize_4bit", ArgumentCheck("dequantize_4bit", "packed", packed), packed,
                      shape, absmax, blocksize, quant_type, absmax_8bit, absmax_code,
                      absmax_offset);
}

bool may_fuse(bool wanted, const Gemm4bitSizes& sizes) {
  const int64_t blocksize = sizes.weight.blocksize;
  if (!wanted || sizes.k % blocksize == 0) return wanted;
  if (first_fallback(sizes.k, blocksize)) {
    TORCH_WARN(unaligned_warning(sizes.k, blocksize));
  }
  return false;
}

std::string unaligned_warning(int64_t k, int64_t blocksize) {
  return c10::str("gemm_4bit: K = ", k, " is not a multiple of blocksize ", blocksize,
                  ", so small batches fall back from the fused kernel to dequantising the weight");
}

bool host_wants_fused(const Gemm4bitSizes& sizes) { return sizes.m <= simd::kLargestFusedBatch; }

at::Tensor packed_bytes(const at::Tensor& packed) {
  // Copied as integers if at all, since codes may look like NaNs, whose bits a copy need not keep.
  const int64_t width = packed.element_size();
  const at::Tensor words = width == 1 ? packed : packed.view(width == 2 ? at::kShort : at::kInt);
  const at::Tensor flat = words.contiguous().as_strided({packed.numel()}, {1});
  return width == 1 ? flat : flat.view(at::kByte);
}

std::vector<int64_t> gemm_4bit_shape(const at::Tensor& a, const Gemm4bitSizes& sizes) {
  std::vector<int64_t> shape = a.sizes().vec();
  shape.back() = sizes.n;
  return shape;
}

}  // namespace guardbit
