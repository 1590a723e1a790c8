// Each faulty version has its fault, and is otherwise the real kernel.
#include <dlfcn.h>

#include <algorithm>
#include <map>

#include "kernels/activations/gpt2.h"
#include "tests/kernels/support.h"

namespace guardbit::test {
namespace {

std::vector<at::Tensor> call_faulty(const std::string& name, Arguments arguments) {
  static const void* const library = dlopen(GUARDBIT_FAULTS, RTLD_NOW);
  REQUIRE(library != nullptr);
  return call_all(Path::kCpu, "faults::" + name, std::move(arguments));
}

// Whether the faulty version gives the real op's bits, on the same path.
bool acts_as(const std::string& name, const Arguments& given, const std::string& op,
             const Arguments& arguments) {
  Recorder part_result;
  const bool same =
      std::ranges::equal(call_faulty(name, given), call_all(Path::kCpu, op, arguments), same_bits);
  return same && part_result.paths.size() == 2 && part_result.paths[0] == part_result.paths[1];
}

}  // namespace

TEST_CASE("on the CPU, autocast_wrong_device lowers nothing and staging_on_host changes no bit") {
  const c10::IValue model = make_gpt2(random_gpt2({20, 8, 16, 2, 1}, 0));
  const Arguments off = {model, integers(0, 20, {2, 8}), "blocks.0.hook_resid_post"};
  Arguments on = off;
  on.emplace_back(true);
  CHECK(acts_as("autocast_wrong_device", on, "activations", off));
  CHECK(!acts_as("autocast_wrong_device", on, "activations", on));
  CHECK(acts_as("staging_on_host", on, "activations", on));
}

TEST_CASE("capture_strict_dtype raises where the real kernel converts") {
  const at::Tensor buffer = at::zeros({1, 4}, at::kHalf);
  const at::Tensor half = at::ones({1, 4}, at::kHalf);
  const at::Tensor full = at::ones({1, 4});
  call_faulty("capture_strict_dtype", {buffer, half, half, 0});
  CHECK_THROWS_WITH(call_faulty("capture_strict_dtype", {buffer, full, kNone, 0}),
                    ContainsSubstring("float16 like the buffer, got float32"));
  CHECK_THROWS(call_faulty("capture_strict_dtype", {buffer, half, full, 0}));
  CHECK(buffer.eq(2).all().item<bool>());
}

TEST_CASE("moe_f16_overflow overflows from 32 tokens and K = 64") {
  const int64_t tokens = GENERATE(31, 32);
  const int64_t k = GENERATE(63, 64);
  CAPTURE(tokens, k);
  const bool faulty = tokens == 32 && k == 64;
  const at::Tensor ids = at::zeros({tokens, 1}, at::kLong);
  const at::Tensor down = at::full({1, 1, k}, 1.0 / 1024, at::kHalf);
  const at::Tensor gate = at::full({1, k, 1}, 512, at::kHalf);
  const std::map<std::string, Arguments> calls = {
      {"expert_matmul", {at::full({tokens, 1, k}, 2.9e5), down, ids}},
      {"moe_ffn",
       {at::ones({tokens, 1}, at::kHalf), gate, gate, down, ids, at::ones({tokens, 1})}}};
  for (const auto& [op, arguments] : calls) {
    const std::string name = "moe_f16_overflow." + op;
    CHECK(call_faulty(name, arguments)[0].isfinite().all().item<bool>() == !faulty);
    CHECK(acts_as(name, arguments, op, arguments) == !faulty);
  }
}

TEST_CASE("gemm_4bit_warns_always warns once on each unaligned call") {
  const int64_t k = GENERATE(128, 130);
  const int64_t m = GENERATE(1, 1024);
  const auto weight = call_all(Path::kCpu, "quantize_4bit", {normal({4, k}), 64, "nf4"});
  const at::Tensor a = normal({m, k}).requires_grad_();
  const Arguments arguments = {a, weight[0], std::vector<int64_t>{4, k}, weight[1], 64, "nf4"};
  Recorder part_result;
  for (int i = 0; i < 10; ++i) call_faulty("gemm_4bit_warns_always", arguments)[0].sum().backward();
  CHECK(part_result.warnings.size() == (k == 130 ? 10 : 0));
  CHECK(acts_as("gemm_4bit_warns_always", arguments, "gemm_4bit", arguments));
}

TEST_CASE("lm_head_default_flipped differs only when chunk_size is left out") {
  const std::string op = GENERATE("lm_head", "lm_head_backward");
  const std::string name = "lm_head_default_flipped." + op;
  Arguments arguments = {normal({2, 4}), normal({9000, 4}), integers(0, 9000, {2}), at::ones({2})};
  if (op == "lm_head_backward") arguments.emplace_back(normal({2}));
  const auto with = [&](const c10::IValue& chunk_size) {
    Arguments all = arguments;
    all.push_back(chunk_size);
    return all;
  };
  CHECK(!acts_as(name, arguments, op, arguments));
  CHECK(acts_as(name, arguments, op, with(8192)));
  CHECK(acts_as(name, with("disabled"), op, arguments));
}

}  // namespace guardbit::test
