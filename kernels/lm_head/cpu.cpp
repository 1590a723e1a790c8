// lm_head on the CPU: matrix products, and vectorised passes over their logits.
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include <algorithm>

#include "kernels/lm_head/simd.h"
#include "kernels/lm_head/tiles.h"
#include "kernels/observer.h"
#include "kernels/support.h"

namespace guardbit {
namespace {

SoftmaxSummary summarise_cpu(const at::Tensor& logits, const at::Tensor& temperature) {
  const int64_t rows = logits.size(0);
  const int64_t columns = logits.size(1);
  const at::Tensor summary = at::empty({3, rows, 1}, logits.options());
  auto* values = logits.data_ptr<float>();
  const auto* temperatures = temperature.const_data_ptr<float>();
  auto* out = summary.data_ptr<float>();
  at::parallel_for(0, rows, grain_size(columns), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const simd::RowSummary found =
          simd::summarise_logits(values + row * columns, columns, temperatures[row]);
      out[row] = found.maximum;
      out[rows + row] = found.sum;
      out[2 * rows + row] = found.moment;
    }
  });
  return {summary[0], summary[1], summary[2]};
}

void exponentiate_cpu(const at::Tensor& logits, const SoftmaxRows& rows) {
  const int64_t columns = logits.size(1);
  auto* values = logits.data_ptr<float>();
  const auto* temperatures =
      rows.temperature.defined() ? rows.temperature.const_data_ptr<float>() : nullptr;
  const auto* maxima = rows.maximum.const_data_ptr<float>();
  const auto* factors = rows.factor.const_data_ptr<float>();
  const auto* ignored = rows.ignored.const_data_ptr<bool>();
  at::parallel_for(0, logits.size(0), grain_size(columns), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      if (ignored[row]) {
        std::fill_n(values + row * columns, columns, 0);
      } else {
        simd::exponentiate_logits(values + row * columns, columns,
                                  temperatures == nullptr ? 1 : temperatures[row], maxima[row],
                                  factors[row]);
      }
    }
  });
}

constexpr TileOps kCpuTileOps{summarise_cpu, exponentiate_cpu};

void check_values(std::string_view op, const LmHeadSizes& sizes, const at::Tensor& labels,
                  const at::Tensor& temperature) {
  const auto label = labels.accessor<const int64_t, 1>();
  const auto divisor = temperature.accessor<const float, 1>();
  for (int64_t token = 0; token < sizes.tokens; ++token) {
    TORCH_CHECK_INDEX(
        label[token] == kIgnoredLabel || (label[token] >= 0 && label[token] < sizes.vocabulary), op,
        ": labels must be -100 or in [0, ", sizes.vocabulary, "), got ", label[token],
        " for token ", token);
    TORCH_CHECK_VALUE(divisor[token] > 0, op, ": temperature must be positive, got ",
                      divisor[token], " for token ", token);
  }
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> lm_head_cpu(const at::Tensor& hidden,
                                                           const at::Tensor& weight,
                                                           const at::Tensor& labels,
                                                           const at::Tensor& temperature,
                                                           const ChunkSize& chunk_size) {
  const LmHeadSizes sizes = check_lm_head(hidden, weight, labels, temperature, chunk_size);
  check_values("lm_head", sizes, labels, temperature);
  const PlainMathScope plain;
  announce_path(sizes.chunked ? "chunked" : "unchunked");
  return run_lm_head(kCpuTileOps, sizes, hidden, weight, labels, temperature);
}

std::tuple<at::Tensor, at::Tensor> lm_head_backward_cpu(
    const at::Tensor& hidden, const at::Tensor& weight, const at::Tensor& labels,
    const at::Tensor& temperature, const at::Tensor& grad, const std::optional<at::Tensor>& sums,
    const ChunkSize& chunk_size) {
  const LmHeadSizes sizes =
      check_lm_head_backward(hidden, weight, labels, temperature, grad, sums, chunk_size);
  check_values("lm_head_backward", sizes, labels, temperature);
  const PlainMathScope plain;
  announce_path(sizes.chunked ? "chunked" : "unchunked");
  return run_lm_head_backward(kCpuTileOps, sizes, hidden, weight, labels, temperature, grad, sums);
}

}  // namespace

TORCH_LIBRARY_IMPL(guardbit, CPU, m) { register_lm_head_ops<lm_head_cpu, lm_head_backward_cpu>(m); }

}  // namespace guardbit
