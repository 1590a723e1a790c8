// The kernels alone: a linear layer with 4-bit weights.
#include <ATen/ops/randn.h>

#include <cstdio>

#include "kernels/gemm_4bit/gemm_4bit.h"

int main() {
  const at::Tensor x = at::randn({8, 256});
  const at::Tensor w = at::randn({64, 256});

  const auto [packed, absmax] = guardbit::quantize_4bit(w, /*blocksize=*/64, "nf4");
  const at::Tensor out = guardbit::gemm_4bit(x, packed, w.sizes(), absmax, 64, "nf4");

  const at::Tensor unquantized = x.mm(w.t());
  const double change = out.dist(unquantized).div(unquantized.norm()).item<double>();
  std::printf("4-bit weights change the output by %.0f%%\n", 100 * change);
}
