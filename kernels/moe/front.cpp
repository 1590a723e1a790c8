#include "kernels/moe/front.h"

#include <torch/library.h>

#include "kernels/dispatch.h"
#include "kernels/support.h"

namespace guardbit {
namespace {

Scaling scaling_for(std::string_view op, std::string_view scaling, const at::Tensor& weights) {
  const Scaling parsed = parse_scaling(op, scaling);
  return weights.scalar_type() == at::kHalf ? parsed : Scaling::kNone;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(guardbit, m) {
  m.def("expert_matmul(Tensor h, Tensor w, Tensor ids, *, str scaling='row') -> Tensor");
  m.def(
      "moe_ffn(Tensor x, Tensor gate, Tensor up, Tensor down, Tensor ids, Tensor weights, *, "
      "str scaling='row') -> Tensor");
  m.def(
      "route(Tensor logits, int k, *, str scoring='softmax', bool renormalize=False) -> "
      "(Tensor ids, Tensor weights)");
}

at::Tensor expert_matmul(const at::Tensor& h, const at::Tensor& w, const at::Tensor& ids,
                         std::string_view scaling) {
  static const auto op = find_op<decltype(expert_matmul)>("guardbit::expert_matmul");
  return op.call(h, w, ids, scaling);
}

at::Tensor moe_ffn(const at::Tensor& x, const at::Tensor& gate, const at::Tensor& up,
                   const at::Tensor& down, const at::Tensor& ids, const at::Tensor& weights,
                   std::string_view scaling) {
  static const auto op = find_op<decltype(moe_ffn)>("guardbit::moe_ffn");
  return op.call(x, gate, up, down, ids, weights, scaling);
}

std::tuple<at::Tensor, at::Tensor> route(const at::Tensor& logits, int64_t k,
                                         std::string_view scoring, bool renormalize) {
  static const auto op = find_op<decltype(route)>("guardbit::route");
  return op.call(logits, k, scoring, renormalize);
}

Scaling parse_scaling(std::string_view op, std::string_view scaling) {
  if (scaling == "none") return Scaling::kNone;
  if (scaling == "l2") return Scaling::kL2;
  if (scaling == "tensor") return Scaling::kTensor;
  TORCH_CHECK_VALUE(scaling == "row", op, ": scaling must be none, l2, tensor or row, got \"",
                    scaling, "\"");
  return Scaling::kRow;
}

ExpertMatmulSizes check_expert_matmul(const at::Tensor& h, const at::Tensor& w,
                                      const at::Tensor& ids, std::string_view scaling) {
  const ArgumentCheck check("expert_matmul", "h", h);
  check.dtype("h", h, {at::kFloat});
  check.shape("h", h, "[t, U, K]", {kAnySize, kPositiveSize, kPositiveSize});
  check.floating("w", w);
  check.shape("w", w, "[E, N, K]", {kPositiveSize, kPositiveSize, h.size(2)});
  check.dtype("ids", ids, {at::kLong, at::kInt});
  check.shape("ids", ids, "[t, U]", {h.size(0), h.size(1)});
  return {.tokens = h.size(0),
          .slots = h.size(1),
          .experts = w.size(0),
          .n = w.size(1),
          .k = w.size(2),
          .scaling = scaling_for("expert_matmul", scaling, w)};
}

MoeFfnSizes check_moe_ffn(const at::Tensor& x, const at::Tensor& gate, const at::Tensor& up,
                          const at::Tensor& down, const at::Tensor& ids, const at::Tensor& weights,
                          std::string_view scaling) {
  const ArgumentCheck check("moe_ffn", "x", x);
  check.floating("x", x);
  check.shape("x", x, "[t, H]", {kAnySize, kPositiveSize});
  check.dtype("gate", gate, {x.scalar_type()});
  check.shape("gate", gate, "[E, I, H]", {kPositiveSize, kPositiveSize, x.size(1)});
  check.dtype("up", up, {x.scalar_type()});
  check.shape("up", up, "[E, I, H]", gate.sizes());
  check.dtype("down", down, {x.scalar_type()});
  check.shape("down", down, "[E, H, I]", {gate.size(0), x.size(1), gate.size(1)});
  check.dtype("ids", ids, {at::kLong, at::kInt});
  check.shape("ids", ids, "[t, U]", {x.size(0), kPositiveSize});
  check.dtype("weights", weights, {at::kFloat});
  check.shape("weights", weights, "[t, U]", ids.sizes());
  return {.tokens = x.size(0),
          .slots = ids.size(1),
          .experts = gate.size(0),
          .hidden = x.size(1),
          .intermediate = gate.size(1),
          .scaling = scaling_for("moe_ffn", scaling, down)};
}

RouteSizes check_route(const at::Tensor& logits, int64_t k, std::string_view scoring) {
  const ArgumentCheck check("route", "logits", logits);
  check.floating("logits", logits);
  check.shape("logits", logits, "[t, E]", {kAnySize, kPositiveSize});
  TORCH_CHECK_VALUE(k >= 1 && k <= logits.size(1), "route: k must be in [1, ", logits.size(1),
                    "], got ", k);
  TORCH_CHECK_VALUE(scoring == "softmax" || scoring == "sigmoid",
                    "route: scoring must be softmax or sigmoid, got \"", scoring, "\"");
  return {logits.size(0), logits.size(1),
          scoring == "softmax" ? Scoring::kSoftmax : Scoring::kSigmoid};
}

}  // namespace guardbit
