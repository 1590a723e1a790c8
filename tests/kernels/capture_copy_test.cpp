#include "kernels/capture_copy/capture_copy.h"

#include <ATen/ops/empty.h>

#include "tests/kernels/support.h"

namespace guardbit::test {

TEST_CASE("capture_copy gives the bits of copy_(hidden + residual) for every mix of dtypes") {
  const Path path = GENERATE(Path::kCpu, Path::kPortable);
  const bool strided = GENERATE(false, true);
  const auto lay_out = [&](const at::Tensor& t) { return strided ? scattered(t) : t.clone(); };
  const std::vector<at::ScalarType> dtypes = {at::kFloat, at::kBFloat16, at::kHalf};
  constexpr int64_t kWidth = 531;
  for_each_target([&] {
    for (const at::ScalarType to : dtypes) {
      for (const at::ScalarType from : dtypes) {
        for (size_t added = 0; added <= dtypes.size(); ++added) {
          CAPTURE(path, strided, to, from, added);
          const at::Tensor hidden = normal({3, kWidth}, from);
          const bool has_residual = added < dtypes.size();
          const at::Tensor residual = has_residual ? normal({3, kWidth}, dtypes[added]) : hidden;
          const at::Tensor expected = normal({5, 3 * kWidth}, to);
          const at::Tensor buffer = lay_out(expected);
          expected.narrow(0, 0, 3)
              .narrow(1, kWidth, kWidth)
              .copy_(has_residual ? hidden.add(residual) : hidden);
          call_all(path, "capture_copy",
                   {buffer, lay_out(hidden), has_residual ? lay_out(residual) : kNone, 1});
          CHECK(same_bits(buffer, expected));
        }
      }
    }
  });
}

TEST_CASE("capture_copy converts every 16-bit value, and those around each tie, as ATen does") {
  const at::ScalarType narrow = GENERATE(at::kBFloat16, at::kHalf);
  const at::Tensor all = at::arange(-32768, 32768, at::kShort).view(narrow).view({1, -1});
  const at::Tensor exact = all.to(at::kFloat);
  const at::Tensor ties = exact.div(2).add(exact.roll(1).div(2)).view(at::kInt);
  const at::Tensor extremes = at::tensor({65519.99F, 65520.0F, 1e9F, 3.4e38F, -3.4e38F, 1e-30F});
  const at::Tensor wide = at::cat({exact, ties.view(at::kFloat), ties.add(1).view(at::kFloat),
                                   ties.sub(1).view(at::kFloat), extremes.view({1, -1})},
                                  1);
  const auto captured = [](const at::Tensor& source, at::ScalarType dtype) {
    at::Tensor buffer = at::zeros(source.sizes(), dtype);
    capture_copy(buffer, source, std::nullopt, 0);
    return buffer;
  };
  for_each_target([&] {
    CAPTURE(narrow);
    CHECK(same_bits(captured(all, at::kFloat), exact));
    CHECK(same_bits(captured(wide, narrow), wide.to(narrow)));
  });
}

TEST_CASE("capture_copy rounds to nearest, honours offsets, and takes a snapshot") {
  const at::Tensor buffer = at::zeros({1, 1}, at::kBFloat16);
  const at::Tensor source = at::full({1, 1}, 1 + 3.0 / 512);
  capture_copy(buffer, source, std::nullopt, 0);
  source.zero_();
  CHECK(buffer.item<float>() == 1.0078125F);

  const at::Tensor offset = at::arange(65, at::kHalf).narrow(0, 1, 64).view({1, 64});
  const at::Tensor wide = at::zeros({1, 64});
  capture_copy(wide, offset, std::nullopt, 0);
  CHECK(wide.equal(at::arange(1, 65, at::kFloat).view({1, 64})));
}

TEST_CASE("capture_copy reaches a row past 2^31 elements") {
  // Only the pages of the two rows are ever touched.
  constexpr int64_t kStride = (int64_t{1} << 31) + 8;
  const at::Tensor buffer = at::empty({kStride + 4}, at::kHalf).as_strided({2, 4}, {kStride, 1});
  const at::Tensor hidden = normal({2, 4});
  capture_copy(buffer, hidden, std::nullopt, 0);
  CHECK(same_bits(buffer, hidden.to(at::kHalf)));
}

TEST_CASE("capture_copy reads a source that overlaps its slot before writing") {
  const Path path = GENERATE(Path::kCpu, Path::kPortable);
  const at::Tensor buffer = normal({4, 8});
  const at::Tensor overlapping = buffer.narrow(1, 1, 4).t();
  const at::Tensor expected = overlapping.add(overlapping);
  call_all(path, "capture_copy", {buffer, overlapping, overlapping, 0});
  CHECK(same_bits(buffer.narrow(1, 0, 4), expected));
}

TEST_CASE("capture_copy needs no temporary, and its bits do not follow the thread count") {
  const at::Tensor hidden = normal({67, 4099}, at::kHalf);
  const at::Tensor buffer = at::zeros({67, 4099}, at::kBFloat16);
  CHECK(peak_bytes([&] { capture_copy(buffer, hidden, hidden, 0); }) == 0);
  check_thread_invariance([&] {
    capture_copy(buffer.zero_(), hidden, hidden, 0);
    return buffer.clone();
  });
}

TEST_CASE("capture_copy refuses bad arguments, and takes no tokens, without writing") {
  const Path path = GENERATE(Path::kCpu, Path::kPortable);
  const at::Tensor buffer = at::zeros({4, 16});
  const at::Tensor good = at::ones({2, 8});
  const auto copy = [&](const at::Tensor& hidden, const c10::IValue& residual, int64_t slot) {
    call_all(path, "capture_copy", {buffer, hidden, residual, slot});
  };
  CHECK_THROWS_WITH(copy(good, kNone, -1),
                    ContainsSubstring("capture_copy: slot must be in [0, 2), got -1"));
  CHECK_THROWS_WITH(copy(good, kNone, 2), ContainsSubstring("got 2"));
  CHECK_THROWS_WITH(copy(at::ones({5, 8}), kNone, 0), ContainsSubstring("4 rows, got 5"));
  CHECK_THROWS_WITH(copy(at::ones({2, 7}), kNone, 0), ContainsSubstring("buffer's 16, got 7"));
  CHECK_THROWS_WITH(copy(good, at::ones({1, 8}), 0), ContainsSubstring("[2, 8], got [1, 8]"));
  CHECK_THROWS_WITH(copy(good.to(at::kDouble), kNone, 0), ContainsSubstring("got float64"));
  CHECK_THROWS_WITH(copy(good.to(at::kMeta), kNone, 0),
                    ContainsSubstring("hidden must be on cpu like buffer, got meta"));
  CHECK_THROWS_WITH(call_all(path, "capture_copy", {buffer[0].expand({4, 16}), good, kNone, 0}),
                    ContainsSubstring("must not repeat elements"));
  copy(at::ones({0, 8}), at::ones({0, 8}), 1);
  CHECK(!buffer.any().item<bool>());
}

TEST_CASE("capture_copy joins no graph, but a graph that saved the buffer sees the write") {
  const at::Tensor buffer = at::ones({1, 4});
  const at::Tensor hidden = at::ones({1, 4}).requires_grad_();
  const at::Tensor loss = hidden.mul(buffer).sum();
  capture_copy(buffer, hidden, hidden, 0);
  CHECK(!buffer.requires_grad());
  CHECK_THROWS_WITH(loss.backward(), ContainsSubstring("modified by an inplace operation"));
}

TEST_CASE("LayerCapture stores a layer at its rank and ignores unlisted ones") {
  LayerCapture capture({30, 2, 11}, 2, 4, at::kFloat);
  for (const int64_t layer : {2, 5, 11, 30}) capture.capture(layer, at::full({1, 4}, 1.0 * layer));
  CHECK(capture.buffer()[0].equal(at::tensor({2.0F, 11.0F, 30.0F}).repeat_interleave(4)));
  CHECK(!capture.buffer()[1].any().item<bool>());
  CHECK_THROWS_WITH(capture.capture(2, at::ones({1, 6})), ContainsSubstring("4], got [1, 6]"));
  CHECK_THROWS_WITH(LayerCapture({1, 1}, 2, 4, at::kFloat), ContainsSubstring("different ids"));
  CHECK_THROWS_WITH(LayerCapture({1}, 0, 4, at::kFloat), ContainsSubstring("got 0 and 4"));
  CHECK_THROWS_WITH(LayerCapture({1}, 2, 4, at::kInt), ContainsSubstring("got int32"));
}

TEST_CASE("each LayerCapture gives one notice, when it first converts") {
  Recorder part_result;
  const at::Tensor half = at::ones({1, 4}, at::kHalf);
  LayerCapture first({0}, 1, 4, at::kHalf);
  first.capture(0, half, half);
  first.capture(9, half.to(at::kFloat));
  CHECK_THROWS(first.capture(0, at::ones({2, 4})));
  CHECK(part_result.notices.empty());

  first.capture(0, half, half.to(at::kBFloat16));
  first.capture(0, half.to(at::kBFloat16));
  REQUIRE(part_result.notices.size() == 1);
  CHECK_THAT(part_result.notices[0], ContainsSubstring("from float32 to the buffer's float16"));

  LayerCapture({0}, 1, 4, at::kBFloat16).capture(0, half);
  CHECK(part_result.notices.size() == 2);
  CHECK(part_result.warnings.empty());
}

}  // namespace guardbit::test
