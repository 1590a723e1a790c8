#include "kernels/lm_head/lm_head.h"

#include <cmath>

#include "tests/kernels/support.h"

namespace guardbit::test {
namespace {

struct Head {
  Head(int64_t tokens, int64_t vocabulary, int64_t width)
      : hidden(normal({tokens, width})),
        weight(normal({vocabulary, width})),
        labels(integers(0, vocabulary, {tokens})),
        temperature(normal({tokens}).abs().add(0.5)),
        grad(normal({tokens})) {}

  std::vector<at::Tensor> forward(Path path, const c10::IValue& chunk) const {
    return call_all(path, "lm_head", {hidden, weight, labels, temperature, chunk});
  }
  std::vector<at::Tensor> backward(Path path, const c10::IValue& chunk) const {
    return call_all(path, "lm_head_backward", {hidden, weight, labels, temperature, grad, chunk});
  }

  // Both results and both gradients, from autograd in float64.
  std::vector<at::Tensor> truth() const {
    const at::Tensor h = hidden.detach().to(at::kDouble).requires_grad_();
    const at::Tensor w = weight.detach().to(at::kDouble).requires_grad_();
    const at::Tensor all = h.mm(w.t()).div(temperature.unsqueeze(1)).log_softmax(1);
    const at::Tensor logprobs =
        all.gather(1, labels.clamp_min(0).unsqueeze(1)).squeeze(1).masked_fill(labels.eq(-100), 0);
    logprobs.backward(grad.to(at::kDouble));
    return {logprobs, all.exp().mul(all).sum(1).neg(), h.grad(), w.grad()};
  }

  at::Tensor hidden;
  at::Tensor weight;
  at::Tensor labels;
  at::Tensor temperature;
  at::Tensor grad;
};

}  // namespace

TEST_CASE("lm_head and its gradients match float64, however the logits are tiled") {
  const c10::IValue chunk =
      GENERATE(c10::IValue("disabled"), c10::IValue("auto"), c10::IValue(512));
  const int64_t tokens = GENERATE(8, 1030);
  CAPTURE(chunk, tokens);
  const Head head(tokens, 1031, 5);
  head.labels.narrow(0, 0, 5).copy_(at::tensor({0, 511, 512, 1030, -100}));
  head.grad[0] = 0;
  const std::vector<at::Tensor> truth = head.truth();
  const auto check = [&](Path path) {
    const auto results = head.forward(path, chunk);
    const auto gradients = head.backward(path, chunk);
    for (const int i : {0, 1}) {
      CHECK(relative_error(results[i], truth[i]) < 2e-6);
      CHECK(relative_error(gradients[i], truth[2 + i]) < 4e-6);
    }
  };
  check(Path::kPortable);
  for_each_target([&] { check(Path::kCpu); });
}

TEST_CASE("lm_head counts no padding, and survives huge and -inf logits") {
  const Path path = GENERATE(Path::kCpu, Path::kPortable);
  const c10::IValue chunk = GENERATE(c10::IValue("disabled"), c10::IValue(512));
  const double logit = GENERATE(-10.0, 131072.0);
  Head head(1, 1600, 1);
  head.hidden = at::full({1, 1}, 4, at::kHalf);
  head.weight = at::full({1600, 1}, logit / 4, at::kHalf);
  // A whole chunk and a part of the next.
  head.weight.narrow(0, 0, 600).fill_(-kInf);
  head.labels.fill_(1599);
  const auto out = head.forward(path, chunk);
  CHECK(std::abs(out[0].item<double>() + std::log(1000)) < 1e-6);
  CHECK(std::abs(out[1].item<double>() - std::log(1000)) < 1e-6);

  head.labels.fill_(3);
  CHECK(head.forward(path, chunk)[0].item<float>() == -kInf);
  head.weight[700] = kNaN;
  for (const at::Tensor& result : head.forward(path, chunk)) CHECK(result.isnan().item<bool>());
}

TEST_CASE("lm_head_backward rounds a sum over many tiles once") {
  const Path path = GENERATE(Path::kCpu, Path::kPortable);
  // In a uniform softmax over two entries, each token adds grad / 2 to the label's row.
  Head head(3 * 1024, 2, 1);
  head.hidden = at::ones({3 * 1024, 1}, at::kBFloat16);
  head.weight = at::zeros({2, 1}, at::kBFloat16);
  head.labels.zero_();
  head.temperature.fill_(1);
  head.grad.view({3, 1024}).zero_().select(1, 0).copy_(at::tensor({512, 2, 2}));
  CHECK(head.backward(path, 512)[1].flatten().equal(at::tensor({258, -258}).to(at::kBFloat16)));
}

TEST_CASE("an ignored token gives 0 and no gradient, whatever it holds") {
  const Path path = GENERATE(Path::kCpu, Path::kPortable);
  const Head head(3, 17, 4);
  head.labels[1] = -100;
  const auto expected = head.backward(path, "disabled");
  head.hidden[1] = kNaN;
  head.grad[1] = kInf;
  const auto gradients = head.backward(path, "disabled");
  CHECK(head.forward(path, "disabled")[0][1].item<float>() == 0);
  CHECK(!gradients[0][1].any().item<bool>());
  CHECK((same_bits(gradients[0], expected[0]) && same_bits(gradients[1], expected[1])));
}

TEST_CASE("lm_head takes no tokens") {
  const Path path = GENERATE(Path::kCpu, Path::kPortable);
  const c10::IValue chunk = GENERATE(c10::IValue("disabled"), c10::IValue(512));
  const Head head(0, 600, 4);
  CHECK(head.forward(path, chunk)[1].sizes() == at::IntArrayRef{0});
  CHECK(head.backward(path, chunk)[1].equal(at::zeros({600, 4})));
}

TEST_CASE("an invalid label or temperature raises on the CPU and gives NaN on the portable path") {
  const Head head(3, 17, 4);
  std::string message;
  SECTION("label") {
    head.labels[1] = GENERATE(as<int64_t>(), -1, 17, std::numeric_limits<int64_t>::min());
    message = "labels must be -100 or in [0, 17), got";
  }
  SECTION("temperature") {
    head.temperature[1] = GENERATE(0.0F, -1.0F, kNaN);
    message = "temperature must be positive, got";
  }
  CHECK_THROWS_WITH(head.forward(Path::kCpu, kNone), ContainsSubstring("lm_head: " + message));
  CHECK_THROWS_WITH(head.backward(Path::kCpu, kNone), ContainsSubstring("for token 1"));
  const at::Tensor only_second = at::arange(3).eq(1);
  for (const at::Tensor& out : head.forward(Path::kPortable, kNone)) {
    CHECK(out.isnan().equal(only_second));
  }
  CHECK(head.backward(Path::kPortable, kNone)[0].isnan().any(1).equal(only_second));
}

TEST_CASE("chunk_size is disabled by default, and otherwise auto or an integer from 512") {
  const Head head(1, 17, 4);
  Recorder part_result;
  call_all(Path::kCpu, "lm_head", {head.hidden, head.weight, head.labels, head.temperature});
  lm_head(head.hidden, head.weight, head.labels, head.temperature);
  lm_head(head.hidden, head.weight, head.labels, head.temperature, "auto");
  lm_head(head.hidden, head.weight, head.labels, head.temperature, 512);
  CHECK(part_result.paths == Strings{"unchunked", "unchunked", "chunked", "chunked"});
  for (const c10::IValue& bad : Arguments{511, 0, "512", "off", 512.0, true}) {
    CHECK_THROWS_WITH(head.forward(Path::kCpu, bad),
                      ContainsSubstring("an integer of at least 512, got"));
  }
}

TEST_CASE("chunked, the logits never exist whole") {
  const Path path = GENERATE(Path::kCpu, Path::kPortable);
  const Head head(2048, 4096, 2);
  constexpr int64_t kLogitBytes = 2048 * 4096 * sizeof(float);
  CHECK(peak_bytes([&] { head.forward(path, "disabled"); }) >= kLogitBytes);
  CHECK(peak_bytes([&] { head.forward(path, 512); }) < kLogitBytes / 4);
  CHECK(peak_bytes([&] { head.backward(path, 512); }) < kLogitBytes / 4);
}

TEST_CASE("the backward pass takes the forward's sums, and does not compute them again") {
  const Path path = GENERATE(Path::kCpu, Path::kPortable);
  const Head head(8, 700, 6);
  const at::Tensor sums =
      call_all(path, "_lm_head_with_sums",
               {head.hidden, head.weight, head.labels, head.temperature, 512})[2];
  const auto gradient = [&] {
    return call_all(
        path, "_lm_head_backward_from_sums",
        {head.hidden, head.weight, head.labels, head.temperature, head.grad, sums, 512})[0];
  };
  const at::Tensor expected = head.backward(path, 512)[0];
  CHECK(same_bits(gradient(), expected));
  sums.select(1, 1).mul_(2);
  CHECK(!same_bits(gradient(), expected));
}

TEST_CASE("autograd gives lm_head_backward's bits, with the same chunk_size") {
  Head head(GENERATE(8, 1030), GENERATE(500, 700), 6);
  const at::ScalarType dtype = GENERATE(at::kFloat, at::kBFloat16);
  head.hidden = head.hidden.to(dtype);
  head.weight = head.weight.to(dtype);
  head.labels[1] = -100;
  head.hidden[1] = kNaN;
  const auto expected = head.backward(Path::kCpu, 512);
  head.hidden.requires_grad_();
  head.weight.requires_grad_();
  Recorder part_result;
  const auto out = head.forward(Path::kCpu, 512);
  CHECK(!out[1].requires_grad());
  out[0].backward(head.grad);
  CHECK(part_result.paths == Strings{"chunked", "chunked"});
  CHECK((same_bits(head.hidden.grad(), expected[0]) && same_bits(head.weight.grad(), expected[1])));

  head.temperature.requires_grad_();
  CHECK_THROWS_WITH(head.forward(Path::kCpu, 512),
                    ContainsSubstring("temperature has no gradient"));
}

}  // namespace guardbit::test
