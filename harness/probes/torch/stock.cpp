#include "harness/probes/torch/stock.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/log_softmax.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/softmax.h>
#include <torch/library.h>

#include <map>

namespace guardbit::harness {

using In = const at::Tensor&;

TORCH_LIBRARY(stock, m) {
  m.def("softmax", [](In x) { return at::softmax(x, -1); });
  m.def("log_softmax", [](In x) { return at::log_softmax(x, -1); });
  m.def("rms_norm",
        [](In x, In weight, double eps) { return at::rms_norm(x, weight.sizes(), weight, eps); });
  m.def("layer_norm", [](In x, In weight, In bias, double eps) {
    return at::layer_norm(x, weight.sizes(), weight, bias, eps);
  });
  m.def("attention", [](In q, In k, In v, const std::optional<at::Tensor>& mask) {
    return at::scaled_dot_product_attention(q, k, v, mask);
  });
  m.def("cast", [](In x, at::ScalarType dtype) { return x.to(dtype); });
}

std::optional<std::string> stock_call_in_python(const std::string& kernel) {
  static const std::map<std::string, std::string> calls{
      {"stock::softmax", "torch.softmax(x, -1)"},
      {"stock::log_softmax", "torch.log_softmax(x, -1)"},
      {"stock::rms_norm", "torch.nn.functional.rms_norm(x, weight.shape, weight, eps)"},
      {"stock::layer_norm", "torch.nn.functional.layer_norm(x, weight.shape, weight, bias, eps)"},
      {"stock::attention", "torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)"},
      {"stock::cast", "x.to(dtype)"}};
  return calls.contains(kernel) ? std::optional(calls.at(kernel)) : std::nullopt;
}

}  // namespace guardbit::harness
