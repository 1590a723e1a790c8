// The MoE ops in ATen ops. The ids stay on the device, so the host cannot group tokens by them.
#include <ATen/ops/empty.h>
#include <ATen/ops/log_sigmoid.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>
#include <torch/library.h>

#include <limits>

#include "kernels/moe/steps.h"
#include "kernels/observer.h"
#include "kernels/support.h"

namespace guardbit {
namespace {

class MaskedExperts final : public Experts {
 public:
  explicit MaskedExperts(const at::Tensor& ids) : ids_(ids.reshape({-1, 1})) {}

  at::Tensor multiply(const at::Tensor& x, const at::Tensor& w) const override {
    const int64_t slots = ids_.size(0);
    const int64_t experts = w.size(0);
    const at::Tensor rows =
        x.unsqueeze(1).expand({-1, slots / x.size(0), -1}).contiguous().view({slots, -1});
    const at::Tensor out = slots < experts ? gather_weights(rows, w) : try_each_expert(rows, w);
    const at::Tensor invalid = ids_.lt(kNoExpert).logical_or(ids_.ge(experts));
    return out.masked_fill_(ids_.eq(kNoExpert), 0)
        .masked_fill_(invalid, std::numeric_limits<float>::quiet_NaN());
  }

  at::Tensor swiglu(at::Tensor gate, const at::Tensor& up) const override {
    return at::silu_(gate).mul_(up);
  }

 private:
  // For few slots: copies out the weights that each one needs.
  at::Tensor gather_weights(const at::Tensor& rows, const at::Tensor& w) const {
    const at::Tensor chosen = w.index_select(0, ids_.flatten().clamp(0, w.size(0) - 1));
    return dense_f32(chosen).bmm(rows.unsqueeze(2)).squeeze(2);
  }

  // For many: multiplies every slot by every expert, and keeps the products that were asked for.
  at::Tensor try_each_expert(const at::Tensor& rows, const at::Tensor& w) const {
    at::Tensor out = at::zeros({rows.size(0), w.size(1)}, rows.options());
    for (int64_t expert = 0; expert < w.size(0); ++expert) {
      out = at::where(ids_.eq(expert), rows.mm(dense_f32(w[expert]).t()), out);
    }
    return out;
  }

  at::Tensor ids_;
};

at::Tensor expert_matmul_portable(const at::Tensor& h, const at::Tensor& w, const at::Tensor& ids,
                                  std::string_view scaling) {
  const ExpertMatmulSizes sizes = check_expert_matmul(h, w, ids, scaling);
  const PlainMathScope plain;
  announce_path("portable");
  if (sizes.tokens == 0) return at::empty({0, sizes.slots, sizes.n}, h.options());
  return run_expert_matmul(MaskedExperts(ids), sizes, h, w);
}

at::Tensor moe_ffn_portable(const at::Tensor& x, const at::Tensor& gate, const at::Tensor& up,
                            const at::Tensor& down, const at::Tensor& ids,
                            const at::Tensor& weights, std::string_view scaling) {
  const MoeFfnSizes sizes = check_moe_ffn(x, gate, up, down, ids, weights, scaling);
  const PlainMathScope plain;
  announce_path("portable");
  if (sizes.tokens == 0) return at::empty(x.sizes(), x.options());
  return run_moe_ffn(MaskedExperts(ids), sizes, x, gate, up, down, ids, weights);
}

std::tuple<at::Tensor, at::Tensor> route_portable(const at::Tensor& logits, int64_t k,
                                                  std::string_view scoring, bool renormalize) {
  const RouteSizes sizes = check_route(logits, k, scoring);
  const PlainMathScope plain;
  announce_path("portable");
  // Both scores rise with the logit, and a stable sort leaves ties in the order of their ids.
  const at::Tensor dense = dense_f32(logits);
  const at::Tensor order = dense.argsort(/*stable=*/true, 1, /*descending=*/true);
  const at::Tensor ids = order.narrow(1, 0, k).contiguous();
  const at::Tensor best = dense.gather(1, ids);
  if (sizes.scoring == Scoring::kSoftmax) {
    return {ids, renormalize ? best.softmax(1) : dense.softmax(1).gather(1, ids)};
  }
  // Through logarithms, since the sigmoids of very negative logits would give 0 / 0.
  return {ids, renormalize ? at::log_sigmoid(best).softmax(1) : best.sigmoid()};
}

}  // namespace

TORCH_LIBRARY_IMPL(guardbit, CompositeExplicitAutograd, m) {
  m.impl("expert_matmul", expert_matmul_portable);
  m.impl("moe_ffn", moe_ffn_portable);
  m.impl("route", route_portable);
}

}  // namespace guardbit
