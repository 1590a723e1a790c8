#include "kernels/moe/moe.h"

#include <ATen/ops/eye.h>
#include <ATen/ops/silu.h>

#include "tests/kernels/support.h"

namespace guardbit::test {
namespace {

// In float64, with zeros for id -1.
at::Tensor true_expert_matmul(const at::Tensor& h, const at::Tensor& w, const at::Tensor& ids) {
  const at::Tensor chosen = w.to(at::kDouble).index_select(0, ids.flatten().clamp_min(0));
  return chosen.unflatten(0, ids.sizes())
      .matmul(h.to(at::kDouble).unsqueeze(3))
      .squeeze(3)
      .masked_fill(ids.eq(-1).unsqueeze(2), 0);
}

// What the staging makes of rows [t, K], seen through an f16 identity matrix.
at::Tensor staged(Path path, const at::Tensor& rows, const char* scaling) {
  return call(path, "expert_matmul",
              {rows.unsqueeze(1), at::eye(rows.size(1), at::kHalf).unsqueeze(0),
               at::zeros({rows.size(0), 1}, at::kLong), scaling})
      .squeeze(1);
}

}  // namespace

TEST_CASE("expert_matmul is exact on integers, on every path and instruction set") {
  const at::ScalarType dtype = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
  const int64_t tokens = GENERATE(1, 2, 13);
  const int64_t k = GENERATE(1, 37, 64);
  CAPTURE(dtype, tokens, k);
  const at::Tensor h = integers(-9, 9, {tokens, 2, k}).to(at::kFloat);
  const at::Tensor w = integers(-9, 9, {5, 29, k}).to(dtype);
  // Expert 4 stays empty.
  const at::Tensor ids = integers(-1, 4, {tokens, 2});
  const at::Tensor expected = true_expert_matmul(h, w, ids).to(at::kFloat);
  const Arguments awkward = {scattered(h), scattered(w), scattered(ids.to(at::kInt))};
  CHECK(call(Path::kPortable, "expert_matmul", awkward).equal(expected));
  CHECK(call(Path::kCpu, "expert_matmul", awkward).equal(expected));
  for_each_target([&] { CHECK(expert_matmul(h, w, ids).equal(expected)); });
}

TEST_CASE("moe_ffn follows its formula, on every path and instruction set") {
  const int64_t tokens = GENERATE(1, 19);
  const at::Tensor x = normal({tokens, 23}).mul(GENERATE(1, 100));
  const at::Tensor gate = normal({4, 41, 23});
  const at::Tensor up = normal({4, 41, 23});
  const at::Tensor down = normal({4, 23, 41});
  const at::Tensor ids = integers(0, 4, {tokens, 3});
  const at::Tensor weights = normal({tokens, 3});
  ids[0][1] = -1;
  const at::Tensor copies = x.unsqueeze(1).expand({-1, 3, -1});
  const at::Tensor hidden =
      at::silu(true_expert_matmul(copies, gate, ids)).mul(true_expert_matmul(copies, up, ids));
  const at::Tensor expected =
      true_expert_matmul(hidden, down, ids).mul(weights.unsqueeze(2)).sum(1);
  weights[0][1] = kNaN;
  const Arguments arguments = {x, gate, up, down, ids, weights};
  CHECK(relative_error(call(Path::kPortable, "moe_ffn", arguments), expected) < 2e-6);
  for_each_target(
      [&] { CHECK(relative_error(call(Path::kCpu, "moe_ffn", arguments), expected) < 2e-6); });
}

TEST_CASE("each scaling keeps and loses what its manual says") {
  const Path path = GENERATE(Path::kCpu, Path::kPortable);
  const at::Tensor ordinary = normal({2, 64});
  const at::Tensor plain = ordinary.to(at::kHalf).to(at::kFloat);
  CHECK(staged(path, ordinary, "none").equal(plain));
  CHECK(staged(path, ordinary, "row").equal(plain));
  CHECK(staged(path, ordinary, "tensor").equal(plain));
  CHECK(!staged(path, ordinary, "l2").equal(plain));

  // An ordinary row, then a huge, a tiny and a zero one.
  const at::Tensor rows = ordinary[0].mul(at::tensor({1.0F, 1e25F, 1e-25F, 0.0F}).unsqueeze(1));
  for (const char* scaling : {"row", "l2"}) {
    const at::Tensor result = staged(path, rows, scaling);
    for (const int row : {0, 1, 2}) CHECK(relative_error(result[row], rows[row]) <= 0x1p-11);
    CHECK(!result[3].any().item<bool>());
  }
  CHECK(staged(path, rows, "row")[0].equal(plain[0]));
  CHECK(!staged(path, rows, "none")[1].isfinite().any().item<bool>());
  CHECK(!staged(path, rows, "none")[2].any().item<bool>());
  CHECK(relative_error(staged(path, rows, "tensor")[1], rows[1]) <= 0x1p-11);
  CHECK(!staged(path, rows, "tensor")[0].any().item<bool>());
}

TEST_CASE("row scaling starts just outside the range that it leaves alone") {
  const Path path = GENERATE(Path::kCpu, Path::kPortable);
  // The second value is a normal f16 only if the row is scaled up, or not scaled down.
  const auto survives = [&](float largest, float small) {
    return staged(path, at::tensor({largest, small}).view({1, 2}), "row")[0][1].item<float>() ==
           small;
  };
  CHECK(!survives(0x1p-4F, 0x1.004p-20F));
  CHECK(survives(0x1.ffcp-5F, 0x1.004p-20F));
  CHECK(survives(0x1p15F, 0x1.004p-14F));
  CHECK(!survives(0x1.004p15F, 0x1.004p-14F));
}

TEST_CASE("every instruction set stages a row of any size as the portable path does") {
  const char* scaling = GENERATE("none", "row");
  // From f32's subnormals to its largest numbers, with a non-finite value in the last two rows.
  const at::Tensor sizes = at::arange(-149, 125, at::kDouble).exp2().unsqueeze(1);
  const at::Tensor rows = normal({sizes.size(0), 19}).mul(sizes).to(at::kFloat);
  rows[-1][18] = kNaN;
  rows[-2][0] = -kInf;
  const at::Tensor expected = staged(Path::kPortable, rows, scaling);
  for_each_target([&] {
    const at::Tensor result = staged(Path::kCpu, rows, scaling);
    CHECK(result.allclose(expected, 0, 0, /*equal_nan=*/true));
  });
}

TEST_CASE("a non-finite activation stays in its own row") {
  const Path path = GENERATE(Path::kCpu, Path::kPortable);
  const char* scaling = GENERATE("none", "l2", "tensor", "row");
  const at::Tensor rows = normal({3, 16});
  const at::Tensor clean = staged(path, rows, scaling);
  rows[0][3] = kNaN;
  rows[2][5] = kInf;
  const at::Tensor result = staged(path, rows, scaling);
  CHECK(result[0].isnan().all().item<bool>());
  CHECK(same_bits(result[1], clean[1]));
  CHECK(result[2][5].item<float>() == kInf);
}

TEST_CASE("the MoE ops give the right values for the reported overflows and orders") {
  const Path path = GENERATE(Path::kCpu, Path::kPortable);
  const at::Tensor h = at::zeros({64, 1, 64});
  h[7][0][3] = 70000;
  const at::Tensor out =
      call(path, "expert_matmul",
           {h, at::full({1, 2, 64}, 1.0 / 64, at::kHalf), at::zeros({64, 1}, at::kLong)});
  // 70000 is staged with 11 bits, as 70016.
  CHECK(out[7].eq(1094).all().item<bool>());

  // With x = 1, a gate of 32 gives silu = 32 in f32, and `up` then sets the hidden value.
  const auto ffn = [&](at::ScalarType dtype, double hidden, const at::Tensor& down,
                       const at::Tensor& weights) {
    const at::Tensor gate = at::full({down.size(0), down.size(2), 1}, 32, dtype);
    return call(path, "moe_ffn",
                {at::ones({1, 1}, dtype), gate, gate.mul(hidden / 1024), down.to(dtype),
                 at::arange(down.size(0)).unsqueeze(0), weights})
        .item<float>();
  };
  CHECK(ffn(at::kHalf, 64, at::full({1, 1, 64}, 32), at::full({1, 1}, 0.25)) == 32768);
  CHECK(ffn(at::kHalf, 294912, at::full({1, 1, 64}, 1.0 / 1024), at::ones({1, 1})) == 18432);
  CHECK(ffn(at::kBFloat16, 1, at::tensor({256, 1, -256}).view({3, 1, 1}), at::ones({1, 3})) == 1);
}

TEST_CASE("on the CPU a token's bits depend on neither the batch nor the threads") {
  const at::ScalarType dtype = GENERATE(at::kFloat, at::kHalf, at::kBFloat16);
  const at::Tensor x = normal({70, 131}, dtype);
  const at::Tensor gate = normal({3, 257, 131}, dtype).div(8);
  const at::Tensor down = normal({3, 131, 257}, dtype).div(8);
  const at::Tensor ids = integers(-1, 3, {70, 2});
  const at::Tensor weights = normal({70, 2});
  x[3].mul_(1000);
  const auto tokens = [&](int64_t first, int64_t count) {
    return moe_ffn(x.narrow(0, first, count), gate, gate.flip(0), down, ids.narrow(0, first, count),
                   weights.narrow(0, first, count));
  };
  check_thread_invariance([&] { return tokens(0, 70); });
  for (const int64_t count : {0, 1, 5, 33}) {
    CHECK(same_bits(tokens(9, count), tokens(0, 70).narrow(0, 9, count)));
  }
}

TEST_CASE("an invalid expert id raises on the CPU and gives NaN on the portable path") {
  const int64_t bad = GENERATE(as<int64_t>(), -2, 3, int64_t{1} << 40);
  const int64_t tokens = GENERATE(2, 5);
  const at::Tensor ids = at::zeros({tokens, 1}, at::kLong);
  ids[1] = bad;
  const Arguments arguments = {at::ones({tokens, 1, 4}), at::ones({3, 2, 4}), ids};
  CHECK_THROWS_WITH(call(Path::kCpu, "expert_matmul", arguments),
                    ContainsSubstring("expert_matmul: ids must be -1 or in [0, 3), got " +
                                      std::to_string(bad) + " for token 1"));
  const at::Tensor out = call(Path::kPortable, "expert_matmul", arguments);
  CHECK(out.isnan().flatten(1).all(1).equal(ids.flatten().ne(0)));
  CHECK(out[0].eq(4).all().item<bool>());
}

TEST_CASE("the MoE ops name what is wrong with their arguments") {
  const at::Tensor h = at::ones({2, 1, 4});
  const at::Tensor w = at::ones({3, 5, 4});
  const at::Tensor ids = at::zeros({2, 1}, at::kLong);
  CHECK_THROWS_WITH(expert_matmul(h, w, ids, "max"), ContainsSubstring("or row, got \"max\""));
  CHECK_THROWS_WITH(expert_matmul(h.to(at::kHalf), w, ids),
                    ContainsSubstring("expert_matmul: h must be float32, got float16"));
  CHECK_THROWS_WITH(expert_matmul(h, w.mT(), ids), ContainsSubstring("4], got [3, 4, 5]"));
  CHECK_THROWS_WITH(expert_matmul(h, w, ids.t()), ContainsSubstring("[2, 1], got [1, 2]"));
  CHECK_THROWS_WITH(moe_ffn(h.squeeze(1), w, w, w, ids, at::ones({2, 1})),
                    ContainsSubstring("moe_ffn: down must have shape [E, H, I] = [3, 4, 5]"));
  CHECK_THROWS_WITH(route(w[0], 5), ContainsSubstring("route: k must be in [1, 4], got 5"));
  CHECK_THROWS_WITH(route(w[0], 1, "tanh"), ContainsSubstring("got \"tanh\""));
  const at::Tensor out = expert_matmul(h.detach().requires_grad_(), w, ids);
  CHECK_THROWS_WITH(out.sum().backward(), ContainsSubstring("not implemented"));
}

TEST_CASE("route picks the best experts, ties to the lower id") {
  const Path path = GENERATE(Path::kCpu, Path::kPortable);
  const std::string scoring = GENERATE("softmax", "sigmoid");
  const bool renormalize = GENERATE(false, true);
  CAPTURE(path, scoring, renormalize);
  const at::Tensor logits = at::tensor({1.0F, 3.0F, 1.0F, 3.0F, -kInf, -0.0F, -1.0F, 0.0F, 30.0F,
                                        40.0F, -201.0F, -200.0F, -203.0F, -204.0F, -202.0F})
                                .view({3, 5});
  const auto out = call_all(path, "route", {logits.to(at::kHalf), 3, scoring, renormalize});
  CHECK(out[0].equal(at::tensor({1, 3, 0, 4, 3, 0, 1, 0, 4}).view({3, 3}).to(at::kLong)));
  const at::Tensor wide = logits.to(at::kDouble);
  const at::Tensor scores =
      (scoring == "softmax" ? wide.softmax(1) : wide.sigmoid()).gather(1, out[0]);
  CHECK(relative_error(out[1], renormalize ? scores.div(scores.sum(1, true)) : scores) < 1e-6);
  CHECK(call(path, "route", {at::ones({0, 5}), 3, scoring, renormalize}).size(1) == 3);
}

}  // namespace guardbit::test
