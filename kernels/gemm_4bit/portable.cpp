// The 4-bit ops in ATen ops.
#include <ATen/ops/bucketize.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/stack.h>
#include <torch/library.h>

#include <mutex>
#include <unordered_map>

#include "kernels/gemm_4bit/front.h"
#include "kernels/observer.h"
#include "kernels/support.h"

namespace guardbit {
namespace {

struct DeviceTables {
  at::Tensor values;
  at::Tensor codes;
  at::Tensor midpoints;
};

// Copied to a device by its first call, so that later calls transfer nothing.
const DeviceTables& device_tables(QuantType type, at::Device device) {
  static std::mutex mutex;
  // Never destroyed: a device's allocator may be gone by the time that statics are.
  static auto& caches = *new std::array<std::unordered_map<at::Device, DeviceTables>, 2>();
  const std::lock_guard lock(mutex);
  auto& cache = caches[static_cast<size_t>(type)];
  if (const auto found = cache.find(device); found != cache.end()) return found->second;

  const auto upload = [&](auto table, at::ScalarType dtype) {
    return at::from_blob(table.data(), {std::ssize(table)}, dtype)
        .to(device, dtype, /*non_blocking=*/false, /*copy=*/true);
  };
  const Quantizer rule = quantizer(type);
  return cache[device] = {upload(code_table(type), at::kFloat), upload(rule.codes, at::kByte),
                          upload(rule.midpoints, at::kFloat)};
}

at::Tensor look_up(const at::Tensor& table, const at::Tensor& indices) {
  return table.flatten().index_select(0, indices.flatten().to(at::kInt));
}

// Pads with zeros to whole rows of this length.
at::Tensor in_rows(const at::Tensor& flat, int64_t length) {
  const int64_t rows = ceil_div(flat.numel(), length);
  const int64_t missing = rows * length - flat.numel();
  return (missing == 0 ? flat : at::constant_pad_nd(flat, {0, missing})).reshape({rows, length});
}

at::Tensor scale_blocks(const at::Tensor& flat, int64_t blocksize, const at::Tensor& scales) {
  return in_rows(flat, blocksize)
      .mul_(scales.reshape({scales.numel(), 1}))
      .flatten()
      .narrow(0, 0, flat.numel());
}

// The flattened weight, in f32.
at::Tensor decode_portable(const QuantSizes& sizes, const at::Tensor& packed,
                           const at::Tensor& absmax, const std::optional<at::Tensor>& absmax_8bit,
                           const std::optional<at::Tensor>& absmax_code,
                           const std::optional<at::Tensor>& absmax_offset) {
  at::Tensor scales = absmax;
  if (sizes.nested) {
    scales = scale_blocks(look_up(*absmax_code, *absmax_8bit), kNestedBlocksize, absmax)
                 .add(absmax_offset->flatten().to(at::kFloat));
  }
  const at::Tensor bytes = packed_bytes(packed);
  const at::Tensor codes = at::stack({bytes.bitwise_right_shift(4), bytes.bitwise_and(15)}, 1);
  const at::Tensor values = look_up(device_tables(sizes.type, packed.device()).values,
                                    codes.flatten().narrow(0, 0, sizes.elements));
  return scale_blocks(values, sizes.blocksize, scales);
}

at::Tensor gemm_4bit_portable(const at::Tensor& a, const at::Tensor& packed, at::IntArrayRef shape,
                              const at::Tensor& absmax, int64_t blocksize,
                              std::string_view quant_type, const std::optional<at::Tensor>& bias,
                              const std::optional<at::Tensor>& absmax_8bit,
                              const std::optional<at::Tensor>& absmax_code,
                              const std::optional<at::Tensor>& absmax_offset) {
  const Gemm4bitSizes sizes = check_gemm_4bit(a, packed, shape, absmax, blocksize, quant_type, bias,
                                              absmax_8bit, absmax_code, absmax_offset);
  const PlainMathScope plain;
  // Nothing is fused here, but a model draws the same warnings as on the CPU.
  may_fuse(host_wants_fused(sizes), sizes);
  announce_path("portable");
  const at::Tensor weight =
      decode_portable(sizes.weight, packed, absmax, absmax_8bit, absmax_code, absmax_offset);
  const at::Tensor out = dense_f32(a).view({sizes.m, sizes.k}).mm(weight.view(shape).t());
  if (bias) out.add_(bias->to(at::kFloat));
  return out.to(a.scalar_type()).view(gemm_4bit_shape(a, sizes));
}

std::tuple<at::Tensor, at::Tensor> quantize_4bit_portable(const at::Tensor& w, int64_t blocksize,
                                                          std::string_view quant_type) {
  const QuantSizes sizes = check_quantize_4bit(w, blocksize, quant_type);
  const PlainMathScope plain;
  announce_path("portable");
  const at::Tensor blocks = in_rows(dense_f32(w).flatten(), blocksize);
  const at::Tensor absmax = blocks.abs().amax(1);
  const at::Tensor scales = absmax.clamp_min(kSmallestScale).unsqueeze(1);
  const at::Tensor scaled = blocks.mul(scales.reciprocal());
  if (sizes.elements % blocksize != 0) {
    const at::Tensor last_scale = scales.select(0, -1);
    scaled.select(0, -1).copy_(blocks.select(0, -1).div(last_scale));
    absmax.narrow(0, -1, 1).copy_(last_scale);
  }
  const DeviceTables& tables = device_tables(sizes.type, w.device());
  const at::Tensor ranks =
      at::bucketize(in_rows(scaled.flatten().narrow(0, 0, sizes.elements), 2), tables.midpoints,
                    /*out_int32=*/true);
  const at::Tensor even = look_up(tables.codes, ranks.select(1, 0));
  const at::Tensor odd = look_up(tables.codes, ranks.select(1, 1));
  return {even.bitwise_left_shift(4).bitwise_or(odd).unsqueeze(1), absmax};
}

at::Tensor dequantize_4bit_portable(const at::Tensor& packed, at::IntArrayRef shape,
                                    const at::Tensor& absmax, int64_t blocksize,
                                    std::string_view quant_type, at::ScalarType dtype,
                                    const std::optional<at::Tensor>& absmax_8bit,
                                    const std::optional<at::Tensor>& absmax_code,
                                    const std::optional<at::Tensor>& absmax_offset) {
  const QuantSizes sizes = check_dequantize_4bit(packed, shape, absmax, blocksize, quant_type,
                                                 dtype, absmax_8bit, absmax_code, absmax_offset);
  const PlainMathScope plain;
  announce_path("portable");
  return decode_portable(sizes, packed, absmax, absmax_8bit, absmax_code, absmax_offset)
      .to(dtype)
      .view(shape);
}

}  // namespace

TORCH_LIBRARY_IMPL(guardbit, CompositeExplicitAutograd, m) {
  m.impl("gemm_4bit", gemm_4bit_portable);
  m.impl("quantize_4bit", quantize_4bit_portable);
  m.impl("dequantize_4bit", dequantize_4bit_portable);
}

}  // namespace guardbit
