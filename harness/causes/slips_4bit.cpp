// Known slips in reading and writing 4-bit weights.
#include <algorithm>

#include "harness/causes/families.h"

namespace guardbit::harness::causes {
namespace {

void drop_nesting(Inputs& inputs) {
  for (const char* name : {"absmax_8bit", "absmax_code", "absmax_offset"})
    inputs.tensors.erase(name);
}

Suspects reading_slips(const Inquiry& inquiry) {
  if (!inquiry.inputs.tensors.contains("absmax_8bit")) return {};
  const auto raw_bytes = [](Inputs& in) {
    in.tensors["absmax"] = in.tensors.at("absmax_8bit").map(DType::kFloat32, std::identity());
    drop_nesting(in);
  };
  const auto no_table = [](Inputs& in) {
    in.tensors["absmax_code"] =
        HostTensor::generate(DType::kFloat32, {256}, [](int64_t, int64_t k) { return k; });
  };
  const auto no_offset = [](Inputs& in) {
    change_values(in.tensors.at("absmax_offset"), [](double) { return 0; });
  };
  const auto one_group = [](Inputs& in) {
    HostTensor& absmax = in.tensors.at("absmax");
    change_values(absmax, [first = absmax.at(0)](double) { return first; });
  };
  return {
      {{"argument misread", "the nested scales are not decoded: their bytes are used as scales"},
       {raw_bytes}},
      {{"argument misread", "the nested scales are not looked up in \"absmax_code\""}, {no_table}},
      {{"argument misread", "the first group's \"absmax\" is used for all nested scales"},
       {one_group}},
      {{"argument ignored", "\"absmax_offset\" is ignored: the result is as if it were 0"},
       {no_offset}}};
}

Verdict swapped_nibbles(Inquiry& inquiry) {
  constexpr int64_t kFewestBytes = 8;
  const Output& packed = inquiry.outputs[0];
  const auto is_swapped = [&](const Output& output, int64_t i) {
    const auto byte = static_cast<int64_t>(output.got[i]);
    const int64_t swapped = byte % 16 * 16 + byte / 16;
    const auto open = output.right.open_choices.find(i);
    return &output == &packed && (open == output.right.open_choices.end()
                                      ? swapped == output.right.data[i].value
                                      : std::ranges::count(open->second, swapped) > 0);
  };
  if (std::ssize(packed.wrong) < kFewestBytes || !inquiry.all_wrong(is_swapped))
    return std::nullopt;
  return Cause{"argument misread",
               "the nibbles are swapped: an even element belongs in the high one"};
}

const bool kReading = register_slips({"gemm_4bit", "dequantize_4bit"}, {reading_slips});
const bool kWriting = register_slips({"quantize_4bit"}, {.test = swapped_nibbles});

}  // namespace
}  // namespace guardbit::harness::causes
