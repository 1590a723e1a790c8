#include "benchmarks/workloads.h"

namespace guardbit::bench {
namespace {

Results add_and_copy(const Operands& in) {
  const at::Tensor& hidden = in["hidden"];
  const int64_t slot = in.arguments.back().toInt();
  in["buffer"]
      .narrow(0, 0, hidden.size(0))
      .narrow(1, slot * hidden.size(1), hidden.size(1))
      .copy_(in.tensors.contains("residual") ? hidden.add(in["residual"]) : hidden);
  return {in["buffer"]};
}

// Of the buffer, only one slot's first rows are touched.
double share_outside_other_slots(const harness::Inputs& inputs, const Sizes& sizes) {
  double all = 0;
  for (const auto& [name, tensor] : inputs.tensors) all += tensor.bytes.size();
  const harness::HostTensor& buffer = inputs.tensors.at("buffer");
  return 1 - (buffer.bytes.size() - product(sizes, {"t", "H"}) * size_of(buffer.dtype)) / all;
}

const bool kCaptureCopy = register_benchmark({
    .op = "capture_copy",
    .workloads = {{"quick", {{"t", 64}, {"H", 4096}, {"L", 1}}},
                  {"nightly", {{"t", 4096}, {"H", 4096}, {"L", 1}}}},
    .parameters = {{"hidden", "float32"}, {"residual", "float32"}},
    .peers = {{"add, copy_", add_and_copy}},
    .share_touched = share_outside_other_slots,
});

}  // namespace
}  // namespace guardbit::bench
