// The MoE ops on the CPU. A token's bits depend on neither the other tokens nor the threads.
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "kernels/bf16_product.h"
#include "kernels/moe/simd.h"
#include "kernels/moe/steps.h"
#include "kernels/observer.h"
#include "kernels/support.h"

namespace guardbit {
namespace {

// Groups the slots by expert, and multiplies each group by its weights where they lie.
class GroupedExperts final : public Experts {
 public:
  GroupedExperts(std::string_view op, const at::Tensor& ids, int64_t experts)
      : slots_(ids.numel()), slots_of_(experts) {
    const at::Tensor dense = ids.to(at::kLong).contiguous();
    const auto* id = dense.const_data_ptr<int64_t>();
    for (int64_t slot = 0; slot < slots_; ++slot) {
      TORCH_CHECK_INDEX(id[slot] >= kNoExpert && id[slot] < experts, op,
                        ": ids must be -1 or in [0, ", experts, "), got ", id[slot], " for token ",
                        slot / ids.size(1));
      (id[slot] == kNoExpert ? empty_slots_ : slots_of_[id[slot]]).push_back(slot);
    }
  }

  at::Tensor multiply(const at::Tensor& x, const at::Tensor& w) const override {
    return scaled_product(x, w, std::vector<float>(slots_, 1));
  }

  at::Tensor staged_product(const at::Tensor& h, const at::Tensor& w,
                            Scaling scaling) const override {
    if (scaling == Scaling::kL2 || scaling == Scaling::kTensor || w.scalar_type() == at::kFloat) {
      return Experts::staged_product(h, w, scaling);
    }
    const int64_t k = h.size(1);
    const simd::Format format = as_matrix(w[0]).format;
    const at::Tensor staged = at::empty(h.sizes(), h.options());
    const auto* in = h.const_data_ptr<float>();
    auto* out = staged.data_ptr<float>();
    std::vector<float> scales(slots_, 1);
    at::parallel_for(0, slots_, grain_size(k), [&](int64_t begin, int64_t end) {
      for (int64_t slot = begin; slot < end; ++slot) {
        if (scaling == Scaling::kRow) scales[slot] = simd::row_scale(in + slot * k, k);
        simd::stage_row(in + slot * k, k, scales[slot], format, out + slot * k);
      }
    });
    return scaled_product(staged, w, scales);
  }

  at::Tensor add_slots(const at::Tensor& results, const at::Tensor& weights,
                       at::ScalarType dtype) const override {
    const int64_t slots = results.size(1);
    const int64_t width = results.size(2);
    at::Tensor out = at::empty({results.size(0), width}, results.options().dtype(dtype));
    const at::Tensor dense = weights.contiguous();
    const simd::Matrix sums = as_matrix(out);
    const auto* terms = results.const_data_ptr<float>();
    const auto* factors = dense.const_data_ptr<float>();
    at::parallel_for(0, sums.rows, grain_size(slots * width), [&](int64_t begin, int64_t end) {
      for (int64_t token = begin; token < end; ++token) {
        simd::add_slots(terms + token * slots * width, std::span(factors + token * slots, slots),
                        sums, token);
      }
    });
    return out;
  }

  at::Tensor swiglu(at::Tensor gate, const at::Tensor& up) const override {
    auto* gates = gate.data_ptr<float>();
    const auto* ups = up.const_data_ptr<float>();
    at::parallel_for(0, gate.numel(), grain_size(1), [&](int64_t begin, int64_t end) {
      simd::swiglu(gates + begin, ups + begin, end - begin);
    });
    return gate;
  }

 private:
  struct Group {
    std::vector<simd::RowProduct> rows;
    std::vector<simd::Bf16Row> bf16_rows;
    at::Tensor weights;
  };

  // As `multiply`, with each slot's results multiplied by its scale.
  at::Tensor scaled_product(const at::Tensor& x, const at::Tensor& w,
                            std::span<const float> scales) const {
    const int64_t n = w.size(1);
    const int64_t k = w.size(2);
    const int64_t share = slots_ / x.size(0);
    at::Tensor out = at::empty({slots_, n}, x.options());
    const auto* inputs = x.const_data_ptr<float>();
    auto* outputs = out.data_ptr<float>();
    for (const int64_t slot : empty_slots_) std::fill_n(outputs + slot * n, n, 0);

    // Beside bf16 weights x holds bf16 values, and is never scaled.
    const at::Tensor narrow = multiplies_in_bf16(w) ? x.to(at::kBFloat16) : at::Tensor();
    std::vector<Group> groups;
    for (int64_t expert = 0; expert < w.size(0); ++expert) {
      if (slots_of_[expert].empty()) continue;
      Group& group = groups.emplace_back();
      group.weights = w.stride(2) == 1 ? w[expert] : w[expert].contiguous();
      for (const int64_t slot : slots_of_[expert]) {
        const int64_t start = slot / share * k;
        if (narrow.defined()) {
          group.bf16_rows.push_back(
              {static_cast<const uint16_t*>(narrow.const_data_ptr()) + start, outputs + slot * n});
        } else {
          group.rows.push_back({inputs + start, outputs + slot * n, scales[slot]});
        }
      }
    }
    // A thread takes the same columns of every expert, so busy experts are shared out evenly.
    at::parallel_for(0, n, grain_size(slots_ * k), [&](int64_t begin, int64_t end) {
      for (const Group& group : groups) {
        if (narrow.defined()) {
          simd::multiply_bf16(group.bf16_rows, as_matrix(group.weights), {begin, end});
        } else {
          simd::multiply_expert(group.rows, as_matrix(group.weights), {begin, end});
        }
      }
    });
    return out;
  }

  int64_t slots_;
  std::vector<std::vector<int64_t>> slots_of_;
  std::vector<int64_t> empty_slots_;
};

at::Tensor expert_matmul_cpu(const at::Tensor& h, const at::Tensor& w, const at::Tensor& ids,
                             std::string_view scaling) {
  const ExpertMatmulSizes sizes = check_expert_matmul(h, w, ids, scaling);
  const PlainMathScope plain;
  const GroupedExperts experts("expert_matmul", ids, sizes.experts);
  announce_path("grouped");
  if (sizes.tokens == 0) return at::empty({0, sizes.slots, sizes.n}, h.options());
  return run_expert_matmul(experts, sizes, h, w);
}

at::Tensor moe_ffn_cpu(const at::Tensor& x, const at::Tensor& gate, const at::Tensor& up,
                       const at::Tensor& down, const at::Tensor& ids, const at::Tensor& weights,
                       std::string_view scaling) {
  const MoeFfnSizes sizes = check_moe_ffn(x, gate, up, down, ids, weights, scaling);
  const PlainMathScope plain;
  const GroupedExperts experts("moe_ffn", ids, sizes.experts);
  announce_path("grouped");
  if (sizes.tokens == 0) return at::empty(x.sizes(), x.options());
  return run_moe_ffn(experts, sizes, x, gate, up, down, ids, weights);
}

// The logarithm of a score, up to a constant of the token. Scores themselves could all vanish.
double log_score(double logit, Scoring scoring) {
  if (scoring == Scoring::kSoftmax) return logit;
  return std::min(logit, 0.0) - std::log1p(std::exp(-std::abs(logit)));
}

// `order` is scratch, one element for each expert.
void route_token(const float* logits, Scoring scoring, bool renormalize, std::span<int64_t> order,
                 std::span<int64_t> ids, float* weights) {
  // Both scores rise with the logit. NaN comes first, as in ATen's sort.
  const auto rank = [&](int64_t id) {
    const bool number = !std::isnan(logits[id]);
    return std::tuple(number, number ? -logits[id] : 0, id);
  };
  std::iota(order.begin(), order.end(), 0);
  std::ranges::partial_sort_copy(order, ids, {}, rank, rank);

  double shift = 0;
  double total = 1;
  if (renormalize || scoring == Scoring::kSoftmax) {
    shift = log_score(logits[ids[0]], scoring);
    total = 0;
    for (const int64_t id : renormalize ? ids : order) {
      total += std::exp(log_score(logits[id], scoring) - shift);
    }
  }
  for (const int64_t id : ids) {
    *weights++ = static_cast<float>(std::exp(log_score(logits[id], scoring) - shift) / total);
  }
}

std::tuple<at::Tensor, at::Tensor> route_cpu(const at::Tensor& logits, int64_t k,
                                             std::string_view scoring, bool renormalize) {
  const RouteSizes sizes = check_route(logits, k, scoring);
  const PlainMathScope plain;
  announce_path("partial_sort");
  const at::Tensor dense = dense_f32(logits);
  at::Tensor ids = at::empty({sizes.tokens, k}, dense.options().dtype(at::kLong));
  at::Tensor weights = at::empty({sizes.tokens, k}, dense.options());
  const auto* in = dense.const_data_ptr<float>();
  auto* chosen = ids.data_ptr<int64_t>();
  auto* scores = weights.data_ptr<float>();
  at::parallel_for(0, sizes.tokens, grain_size(sizes.experts), [&](int64_t begin, int64_t end) {
    std::vector<int64_t> order(sizes.experts);
    for (int64_t token = begin; token < end; ++token) {
      route_token(in + token * sizes.experts, sizes.scoring, renormalize, order,
                  std::span(chosen + token * k, k), scores + token * k);
    }
  });
  return {std::move(ids), std::move(weights)};
}

}  // namespace

TORCH_LIBRARY_IMPL(guardbit, CPU, m) {
  m.impl("expert_matmul", expert_matmul_cpu);
  m.impl("moe_ffn", moe_ffn_cpu);
  m.impl("route", route_cpu);
}

}  // namespace guardbit
