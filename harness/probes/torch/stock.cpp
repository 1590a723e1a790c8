// PyTorch's own kernels, with the arguments of the catalogue's ops. A repro script spells these
// calls in Python, in run/repro/script.cpp.
#include <ATen/core/Tensor.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/log_softmax.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/softmax.h>
#include <torch/library.h>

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

}  // namespace guardbit::harness
