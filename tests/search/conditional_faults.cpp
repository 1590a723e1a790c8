// Sound kernels that spoil one element under a condition, which conditions.py plants.
#include <ATen/core/Tensor.h>
#include <ATen/ops/where.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <vector>

namespace {

// It holds if the quantity, taken modulo `modulus` unless that is 0, lies between the ends.
struct Term {
  std::string quantity;
  double modulus;
  double low;
  double high;
};

std::vector<Term> terms;
double calls = 0;

at::Tensor spoiled_if(at::Tensor out, std::map<std::string, double> quantities,
                      const at::Tensor& ids = {}) {
  quantities["call"] = ++calls;
  const auto holds = [&](const Term& term) {
    if (term.quantity == "id") return ids.eq(term.low).any().item<bool>();
    const double x = quantities.at(term.quantity);
    const double reduced = term.modulus > 0 ? std::fmod(x, term.modulus) : x;
    return term.low <= reduced && reduced <= term.high;
  };
  if (std::ranges::all_of(terms, holds) && !terms.empty() && out.numel() > 0) {
    const at::Tensor last = out.view(-1).select(0, -1);
    last.add_(last.abs().add(1).mul(0.25));
  }
  return out;
}

at::Tensor linear(const at::Tensor& x, const at::Tensor& w) {
  return spoiled_if(x.to(at::kFloat).matmul(w.to(at::kFloat).t()).to(x.scalar_type()),
                    {{"M", x.size(0)},
                     {"N", w.size(0)},
                     {"K", x.size(1)},
                     {"x_gap", x.stride(0) - x.size(1)},
                     {"w_gap", w.stride(0) - w.size(1)},
                     {"x_step", x.stride(1)},
                     {"w_step", w.stride(1)}});
}

at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, double eps) {
  const at::Tensor wide = x.to(at::kFloat);
  const at::Tensor out = wide.mul(wide.square().mean(-1, true).add(eps).rsqrt()).mul(weight);
  return spoiled_if(out.to(x.scalar_type()).contiguous(), {{"eps", eps}});
}

at::Tensor expert_matmul(const at::Tensor& h, const at::Tensor& w, const at::Tensor& ids) {
  const at::Tensor chosen = w.index_select(0, ids.clamp_min(0).flatten()).to(at::kFloat);
  const at::Tensor out =
      chosen.matmul(h.flatten(0, 1).unsqueeze(-1)).view({h.size(0), h.size(1), w.size(1)});
  return spoiled_if(at::where(ids.unsqueeze(-1).ge(0), out, 0).contiguous(), {}, ids);
}

}  // namespace

TORCH_LIBRARY(conditional, m) {
  m.def("linear", linear);
  m.def("rms_norm", rms_norm);
  m.def("expert_matmul", expert_matmul);
  m.def("clear", [] {
    terms.clear();
    calls = 0;
  });
  m.def("require", [](const std::string& quantity, double modulus, double low, double high) {
    terms.push_back({quantity, modulus, low, high});
  });
}
