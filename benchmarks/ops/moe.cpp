#include <ATen/ops/_grouped_mm.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/silu.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "benchmarks/workloads.h"
#include "harness/results/result.h"

namespace guardbit::bench {
namespace {

// The (token, slot) pairs, in the order of their experts.
struct Groups {
  Groups(const at::Tensor& ids, int64_t experts) {
    const auto [sorted, permutation] = ids.flatten().sort();
    order = permutation;
    ends = at::searchsorted(sorted, at::arange(experts, ids.options()), /*out_int32=*/true,
                            /*right=*/true);
  }

  at::Tensor unsorted(const at::Tensor& rows) const {
    return at::empty_like(rows).index_copy_(0, order, rows);
  }

  // compute(expert, its rows), for each expert that has any.
  template <typename Compute>
  at::Tensor each(const at::Tensor& rows, Compute compute) const {
    const at::Tensor on_host = ends.cpu();
    Results parts;
    for (int64_t expert = 0, start = 0; expert < on_host.numel(); ++expert) {
      const int64_t end = on_host.const_data_ptr<int>()[expert];
      if (end > start) parts.push_back(compute(expert, rows.slice(0, start, end)));
      start = end;
    }
    return at::cat(parts);
  }

  at::Tensor grouped_mm(const at::Tensor& rows, const at::Tensor& weights) const {
    return at::_grouped_mm(rows, weights.mT(), ends);
  }

  at::Tensor order;
  at::Tensor ends;
};

template <typename Experts>
Results mix_experts(const Operands& in, Experts experts) {
  const at::Tensor& ids = in["ids"];
  const Groups groups(ids, in["gate"].size(0));
  const at::Tensor rows = in["x"].index_select(0, groups.order.floor_divide(ids.size(1)));
  const at::Tensor out =
      groups.unsorted(experts(groups, rows)).view({ids.size(0), ids.size(1), -1});
  return {out.mul(in["weights"].unsqueeze(2)).sum(1).to(in["x"].dtype())};
}

Results ffn_by_grouped_mm(const Operands& in) {
  return mix_experts(in, [&](const Groups& groups, const at::Tensor& rows) {
    const at::Tensor gate = at::silu(groups.grouped_mm(rows, in["gate"]));
    return groups.grouped_mm(gate.mul_(groups.grouped_mm(rows, in["up"])), in["down"]);
  });
}

Results ffn_by_loop(const Operands& in) {
  return mix_experts(in, [&](const Groups& groups, const at::Tensor& rows) {
    return groups.each(rows, [&](int64_t e, const at::Tensor& x) {
      const at::Tensor gate = at::silu(at::linear(x, in["gate"][e]));
      return at::linear(gate.mul_(at::linear(x, in["up"][e])), in["down"][e]);
    });
  });
}

Results product_by_grouped_mm(const Operands& in) {
  const at::Tensor& h = in["h"];
  const Groups groups(in["ids"], in["w"].size(0));
  const at::Tensor rows = h.flatten(0, 1).to(in["w"].dtype()).index_select(0, groups.order);
  const at::Tensor out = groups.unsorted(groups.grouped_mm(rows, in["w"]));
  return {out.to(at::kFloat).view({h.size(0), h.size(1), -1})};
}

Implementation without_scaling() {
  Implementation peer =
      dispatched("expert_matmul", "guardbit::expert_matmul", {{"scaling", "none"}});
  peer.name += ", no scaling";
  return peer;
}

// As a router's top-k: each token has distinct experts, and all experts are equally likely.
void route_evenly(harness::Inputs& inputs, const Sizes& sizes) {
  const reference::Random random(harness::kDefaultSeed);
  std::vector<int64_t> experts(sizes.at("E"));
  std::iota(experts.begin(), experts.end(), 0);
  harness::HostTensor& ids = inputs.tensors.at("ids");
  ids = harness::HostTensor::generate(ids.dtype, ids.shape, [&](int64_t token, int64_t slot) {
    const int64_t place = slot % sizes.at("E");
    const int64_t other = random.integer(token * sizes.at("U") + slot, place, sizes.at("E") - 1);
    std::swap(experts[place], experts[other]);
    return experts[place];
  });
}

double share_of_experts(const harness::Inputs& inputs, const Sizes& sizes) {
  const std::vector<double> ids = inputs.tensors.at("ids").values();
  return 1.0 * std::set(ids.begin(), ids.end()).size() / sizes.at("E");
}

const bool kMoeFfn = register_benchmark({
    .op = "moe_ffn",
    .workloads = {{"quick", {{"t", 1}, {"U", 2}, {"E", 4}, {"H", 1024}, {"I", 256}}},
                  {"quick", {{"t", 32}, {"U", 2}, {"E", 4}, {"H", 256}, {"I", 128}}},
                  {"nightly", {{"t", 1}, {"U", 4}, {"E", 32}, {"H", 2048}, {"I", 768}}},
                  {"nightly", {{"t", 512}, {"U", 4}, {"E", 32}, {"H", 2048}, {"I", 768}}}},
    .peers = {{"_grouped_mm", ffn_by_grouped_mm}, {"a loop over experts", ffn_by_loop}},
    .flops = [](const Sizes& sizes) { return 6 * product(sizes, {"t", "U", "H", "I"}); },
    .make_typical = route_evenly,
    .share_touched = share_of_experts,
});

const bool kExpertMatmul = register_benchmark({
    .op = "expert_matmul",
    .workloads = {{"quick", {{"t", 32}, {"U", 2}, {"E", 4}, {"N", 256}, {"K", 256}}},
                  {"nightly", {{"t", 512}, {"U", 4}, {"E", 32}, {"N", 2048}, {"K", 768}}}},
    .dtype = "float16",
    .peers = {{"_grouped_mm", product_by_grouped_mm}, without_scaling()},
    .flops = [](const Sizes& sizes) { return 2 * product(sizes, {"t", "U", "N", "K"}); },
    .make_typical = route_evenly,
    .share_touched = share_of_experts,
});

}  // namespace
}  // namespace guardbit::bench
