#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/log_softmax.h>

#include "benchmarks/workloads.h"

namespace guardbit::bench {
namespace {

at::Tensor all_logprobs(const at::Tensor& hidden, const at::Tensor& weight, const Operands& in) {
  return at::log_softmax(at::linear(hidden, weight).div(in["temperature"].unsqueeze(1)), -1);
}

at::Tensor at_labels(const at::Tensor& logprobs, const at::Tensor& labels) {
  return logprobs.gather(1, labels.clamp_min(0).unsqueeze(1)).squeeze(1).mul(labels.ge(0));
}

Results head_by_steps(const Operands& in) {
  const at::Tensor all = all_logprobs(in["hidden"], in["weight"], in);
  return {at_labels(all, in["labels"]), all.exp().mul_(all).sum(1).neg_()};
}

Results head_by_autograd(const Operands& in) {
  const at::Tensor hidden = in["hidden"].detach().requires_grad_();
  const at::Tensor weight = in["weight"].detach().requires_grad_();
  const at::Tensor logprobs = at_labels(all_logprobs(hidden, weight, in), in["labels"]);
  logprobs.backward(in["grad"]);
  return {hidden.grad(), weight.grad()};
}

// On a CPU that oneDNN has no 16-bit code for, the backward products run at about 1 GFLOP/s.
Operands unless_it_takes_hours(const Operands& in) {
  constexpr int64_t kMostProducts = int64_t{1} << 30;
  const at::Tensor& hidden = in["hidden"];
  if (!hidden.is_cpu() || hidden.dtype() == at::kFloat ||
      hidden.numel() * in["weight"].size(0) <= kMostProducts)
    return in;
  const auto supported = c10::Dispatcher::singleton().findSchema(
      {hidden.dtype() == at::kHalf ? "mkldnn::_is_mkldnn_fp16_supported"
                                   : "mkldnn::_is_mkldnn_bf16_supported",
       ""});
  TORCH_CHECK(supported && supported->typed<bool()>().call(),
              "PyTorch has no fast 16-bit products on this CPU");
  return in;
}

Operands in_float32(const Operands& in) {
  Operands wide{in.tensors};
  for (const char* name : {"hidden", "weight"}) wide.tensors[name] = in[name].to(at::kFloat);
  return wide;
}

const Json kChunked{{"chunk_size", 8192}};

const bool kLmHead = register_benchmark({
    .op = "lm_head",
    .workloads = {{"quick", {{"t", 8}, {"H", 64}, {"V", 4000}}},
                  {"quick", {{"t", 8}, {"H", 64}, {"V", 4000}}, {{"chunk_size", 1024}}},
                  {"nightly", {{"t", 4096}, {"H", 1024}, {"V", 151936}}, kChunked}},
    .peers = {{"linear, log_softmax, gather, entropy", head_by_steps}},
    .flops = [](const Sizes& sizes) { return 2 * product(sizes, {"t", "H", "V"}); },
});

const bool kLmHeadBackward = register_benchmark({
    .op = "lm_head_backward",
    .workloads = {{"quick", {{"t", 8}, {"H", 32}, {"V", 2000}}},
                  {"nightly", {{"t", 4096}, {"H", 1024}, {"V", 151936}}, kChunked}},
    .peers = {{"autograd", head_by_autograd, unless_it_takes_hours},
              {"autograd in float32", head_by_autograd, in_float32}},
    .flops = [](const Sizes& sizes) { return 6 * product(sizes, {"t", "H", "V"}); },
});

}  // namespace
}  // namespace guardbit::bench
