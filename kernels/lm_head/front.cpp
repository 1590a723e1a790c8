#include "kernels/lm_head/front.h"

#include <torch/library.h>

#include <algorithm>

#include "kernels/dispatch.h"
#include "kernels/support.h"

namespace guardbit {
namespace {

LmHeadSizes check_head(std::string_view op, const at::Tensor& hidden, const at::Tensor& weight,
                       const at::Tensor& labels, const at::Tensor& temperature,
                       const ChunkSize& chunk_size) {
  const ArgumentCheck check(op, "hidden", hidden);
  check.floating("hidden", hidden);
  check.shape("hidden", hidden, "[t, H]", {kAnySize, kPositiveSize});
  check.dtype("weight", weight, {hidden.scalar_type()});
  check.shape("weight", weight, "[V, H]", {kPositiveSize, hidden.size(1)});
  check.dtype("labels", labels, {at::kLong});
  check.shape("labels", labels, "[t]", {hidden.size(0)});
  check.dtype("temperature", temperature, {at::kFloat});
  check.shape("temperature", temperature, "[t]", {hidden.size(0)});
  const std::optional<int64_t> chunk = parse_chunk_size(op, chunk_size);
  const int64_t vocabulary = weight.size(0);
  return {.tokens = hidden.size(0),
          .hidden = hidden.size(1),
          .vocabulary = vocabulary,
          .chunked = chunk.has_value(),
          .chunk = std::min(chunk.value_or(vocabulary), vocabulary)};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(guardbit, m) {
  m.def(
      "lm_head(Tensor hidden, Tensor weight, Tensor labels, Tensor temperature, *, "
      "Any? chunk_size='disabled') -> (Tensor logprobs, Tensor entropy)");
  m.def(
      "lm_head_backward(Tensor hidden, Tensor weight, Tensor labels, Tensor temperature, "
      "Tensor grad, *, Any? chunk_size='disabled') -> (Tensor grad_hidden, Tensor grad_weight)");
  m.def(
      "_lm_head_with_sums(Tensor hidden, Tensor weight, Tensor labels, Tensor temperature, *, "
      "Any? chunk_size) -> (Tensor logprobs, Tensor entropy, Tensor sums)");
  m.def(
      "_lm_head_backward_from_sums(Tensor hidden, Tensor weight, Tensor labels, "
      "Tensor temperature, Tensor grad, Tensor? sums, *, Any? chunk_size) -> "
      "(Tensor grad_hidden, Tensor grad_weight)");
}

std::tuple<at::Tensor, at::Tensor> lm_head(const at::Tensor& hidden, const at::Tensor& weight,
                                           const at::Tensor& labels, const at::Tensor& temperature,
                                           const ChunkSize& chunk_size) {
  static const auto op = find_op<decltype(lm_head)>("guardbit::lm_head");
  return op.call(hidden, weight, labels, temperature, chunk_size);
}

std::tuple<at::Tensor, at::Tensor> lm_head_backward(
    const at::Tensor& hidden, const at::Tensor& weight, const at::Tensor& labels,
    const at::Tensor& temperature, const at::Tensor& grad, const ChunkSize& chunk_size) {
  static const auto op = find_op<decltype(lm_head_backward)>("guardbit::lm_head_backward");
  return op.call(hidden, weight, labels, temperature, grad, chunk_size);
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> lm_head_with_sums(const at::Tensor& hidden,
                                                                 const at::Tensor& weight,
                                                                 const at::Tensor& labels,
                                                                 const at::Tensor& temperature,
                                                                 const ChunkSize& chunk_size) {
  static const auto op = find_op<decltype(lm_head_with_sums)>("guardbit::_lm_head_with_sums");
  return op.call(hidden, weight, labels, temperature, chunk_size);
}

std::tuple<at::Tensor, at::Tensor> lm_head_backward_from_sums(
    const at::Tensor& hidden, const at::Tensor& weight, const at::Tensor& labels,
    const at::Tensor& temperature, const at::Tensor& grad, const std::optional<at::Tensor>& sums,
    const ChunkSize& chunk_size) {
  static const auto op =
      find_op<decltype(lm_head_backward_from_sums)>("guardbit::_lm_head_backward_from_sums");
  return op.call(hidden, weight, labels, temperature, grad, sums, chunk_size);
}

std::optional<int64_t> parse_chunk_size(std::string_view op, const ChunkSize& chunk_size) {
  if (!chunk_size || chunk_size->isNone()) return std::nullopt;
  if (chunk_size->isString()) {
    if (chunk_size->toStringRef() == "disabled") return std::nullopt;
    if (chunk_size->toStringRef() == "auto") return kAutoChunk;
  }
  TORCH_CHECK_VALUE(chunk_size->isInt() && chunk_size->toInt() >= kSmallestChunk, op,
                    ": chunk_size must be \"disabled\", \"auto\" or an integer of at least ",
                    kSmallestChunk, ", got ", chunk_size->isString() ? "the string " : "",
                    *chunk_size);
  return chunk_size->toInt();
}

LmHeadSizes check_lm_head(const at::Tensor& hidden, const at::Tensor& weight,
                          const at::Tensor& labels, const at::Tensor& temperature,
                          const ChunkSize& chunk_size) {
  return check_head("lm_head", hidden, weight, labels, temperature, chunk_size);
}

LmHeadSizes check_lm_head_backward(const at::Tensor& hidden, const at::Tensor& weight,
                                   const at::Tensor& labels, const at::Tensor& temperature,
                                   const at::Tensor& grad, const std::optional<at::Tensor>& sums,
                                   const ChunkSize& chunk_size) {
  const LmHeadSizes sizes =
      check_head("lm_head_backward", hidden, weight, labels, temperature, chunk_size);
  const ArgumentCheck check("lm_head_backward", "hidden", hidden);
  check.dtype("grad", grad, {at::kFloat});
  check.shape("grad", grad, "[t]", {sizes.tokens});
  if (sums) {
    check.dtype("sums", *sums, {at::kFloat});
    check.shape("sums", *sums, "[t, 4]", {sizes.tokens, kSumsPerToken});
  }
  return sizes;
}

}  // namespace guardbit
