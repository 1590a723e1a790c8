// For `guardbit run --load kernels.so`, which verifies each op that is named after one of its own.
// Nothing here knows of guardbit.
#include <ATen/core/Tensor.h>
#include <torch/library.h>

namespace {

at::Tensor linear(const at::Tensor& x, const at::Tensor& w) {
  return x.to(at::kFloat).mm(w.to(at::kFloat).t()).to(x.scalar_type());
}

// Drops the last, partial tile. Try it with `--op linear --kernel mine::tiled_linear`.
at::Tensor tiled_linear(const at::Tensor& x, const at::Tensor& w) {
  const int64_t whole = x.size(1) / 32 * 32;
  return linear(x.narrow(1, 0, whole), w.narrow(1, 0, whole));
}

}  // namespace

TORCH_LIBRARY(mine, m) {
  m.def("linear(Tensor x, Tensor w) -> Tensor", linear);
  m.def("tiled_linear(Tensor x, Tensor w) -> Tensor", tiled_linear);
}
