#include "kernels/gemm_4bit/gemm_4bit.h"

#include <ATen/ops/_convert_weight_to_int4pack.h>
#include <ATen/ops/_convert_weight_to_int4pack_for_cpu.h>
#include <ATen/ops/_weight_int4pack_mm.h>
#include <ATen/ops/_weight_int4pack_mm_for_cpu.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/stack.h>

#include "benchmarks/workloads.h"

namespace guardbit::bench {
namespace {

constexpr int64_t kInt4Group = 64;

Operands with_dense_weight(const Operands& in) {
  const std::vector<c10::IValue>& all = in.arguments;
  const auto optional = [&](size_t i) { return all[i].toOptional<at::Tensor>(); };
  Operands dense{
      {{"a", in["a"]},
       {"w", dequantize_4bit(in["packed"], all[2].toIntVector(), in["absmax"], all[4].toInt(),
                             all[5].toStringView(), in["a"].scalar_type(), optional(7), optional(8),
                             optional(9))}}};
  if (in.tensors.contains("bias")) dense.tensors["bias"] = in["bias"];
  return dense;
}

Results dense_linear(const Operands& in) {
  return {at::linear(in["a"], in["w"], in.tensors.contains("bias") ? in["bias"] : at::Tensor())};
}

// ATen's format has evenly spaced codes: a weight is (code - 8) * scale + middle.
Operands with_int4_weight(const Operands& in) {
  Operands out = with_dense_weight(in);
  const at::Tensor w = out["w"];
  const at::Tensor groups = w.to(at::kFloat).view({w.size(0), -1, kInt4Group});
  const at::Tensor low = groups.amin(-1, /*keepdim=*/true);
  const at::Tensor scale = groups.amax(-1, /*keepdim=*/true).sub(low).div(15);
  const at::Tensor codes = groups.sub(low).div_(scale).round_().to(at::kInt).view(w.sizes());
  out.tensors["scales"] = at::stack({scale, low.add(scale, 8)}, -1)
                              .squeeze(2)
                              .transpose(0, 1)
                              .contiguous()
                              .to(w.dtype());
  if (w.is_cpu()) {
    out.tensors["w"] = at::_convert_weight_to_int4pack_for_cpu(codes, /*innerKTiles=*/1);
  } else {
    const at::Tensor pairs = codes.view({w.size(0), -1, 2});
    const at::Tensor bytes = pairs.select(2, 1).add(pairs.select(2, 0), 16).to(at::kByte);
    out.tensors["w"] = at::_convert_weight_to_int4pack(bytes.contiguous(), /*innerKTiles=*/8);
  }
  return out;
}

Results int4_product(const Operands& in) {
  const auto multiply =
      in["a"].is_cpu() ? at::_weight_int4pack_mm_for_cpu : at::_weight_int4pack_mm;
  const at::Tensor out = multiply(in["a"], in["w"], kInt4Group, in["scales"]);
  return {in.tensors.contains("bias") ? out.add_(in["bias"]) : out};
}

const bool kGemm4Bit = register_benchmark({
    .op = "gemm_4bit",
    .workloads = {{"quick", {{"M", 1}, {"N", 1024}, {"K", 2048}}},
                  {"quick", {{"M", 16}, {"N", 256}, {"K", 1024}}},
                  {"nightly", {{"M", 1}, {"N", 14336}, {"K", 4096}}},
                  {"nightly", {{"M", 16}, {"N", 14336}, {"K", 4096}}},
                  {"nightly", {{"M", 512}, {"N", 14336}, {"K", 4096}}}},
    .peers = {{"_weight_int4pack_mm", int4_product, with_int4_weight},
              {"dense linear", dense_linear, with_dense_weight}},
    .flops = [](const Sizes& sizes) { return 2 * product(sizes, {"M", "N", "K"}); },
});

}  // namespace
}  // namespace guardbit::bench
