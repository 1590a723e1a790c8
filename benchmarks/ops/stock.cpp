// The ops whose usual kernel is PyTorch's. That kernel is the peer of anyone's.
#include "benchmarks/workloads.h"

namespace guardbit::bench {
namespace {

bool register_row_op(const std::string& op) {
  return register_benchmark({.op = op,
                             .workloads = {{"quick", {{"M", 64}, {"N", 4096}}},
                                           {"nightly", {{"M", 4096}, {"N", 4096}}}}});
}

const bool kRowOps = std::ranges::all_of(
    Names{"softmax", "log_softmax", "rms_norm", "layer_norm", "cast"}, register_row_op);

const bool kLinear = register_benchmark({
    .op = "linear",
    .workloads = {{"quick", {{"M", 1}, {"N", 1024}, {"K", 1024}}},
                  {"quick", {{"M", 32}, {"N", 256}, {"K", 512}}},
                  {"nightly", {{"M", 1}, {"N", 4096}, {"K", 4096}}},
                  {"nightly", {{"M", 512}, {"N", 4096}, {"K", 4096}}}},
    .flops = [](const Sizes& sizes) { return 2 * product(sizes, {"M", "N", "K"}); },
});

const bool kAttention = register_benchmark({
    .op = "attention",
    .workloads = {{"quick", {{"B", 1}, {"H", 4}, {"Lq", 64}, {"Lk", 64}, {"D", 64}}},
                  {"nightly", {{"B", 1}, {"H", 16}, {"Lq", 1024}, {"Lk", 1024}, {"D", 64}}}},
    .flops = [](const Sizes& sizes) { return 4 * product(sizes, {"B", "H", "Lq", "Lk", "D"}); },
});

}  // namespace
}  // namespace guardbit::bench
