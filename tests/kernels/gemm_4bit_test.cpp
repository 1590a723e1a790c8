#include "kernels/gemm_4bit/gemm_4bit.h"

#include <ATen/ops/linspace.h>

#include <atomic>
#include <bit>
#include <latch>
#include <thread>

#include "kernels/gemm_4bit/checkpoint.h"
#include "kernels/gemm_4bit/codes.h"
#include "tests/kernels/support.h"

namespace guardbit::test {
namespace {

// A random NF4 weight [n, k] in blocks of 64.
struct Layer {
  Layer(int64_t n, int64_t k) : shape{n, k} {
    std::tie(packed, absmax) = quantize_4bit(normal(shape), 64, "nf4");
  }
  at::Tensor times(const at::Tensor& a, Path path = Path::kCpu,
                   const c10::IValue& bias = {}) const {
    return call(path, "gemm_4bit", {a, packed, shape, absmax, 64, "nf4", bias});
  }
  at::Tensor decoded() const {
    return dequantize_4bit(packed, shape, absmax, 64, "nf4", at::kFloat).to(at::kDouble);
  }

  std::vector<int64_t> shape;
  at::Tensor packed;
  at::Tensor absmax;
};

at::Tensor bytes_of(const std::vector<uint8_t>& bytes) { return at::tensor(bytes, at::kByte); }

at::Tensor text_tensor(const std::string& text) { return bytes_of({text.begin(), text.end()}); }

}  // namespace

TEST_CASE("the NF4 table has the bits of bitsandbytes") {
  const std::array<uint32_t, 16> bits = {0xBF800000, 0xBF3239B1, 0xBF066B30, 0xBECA32A0,
                                         0xBE91A24D, 0xBE3D353F, 0xBDBA7871, 0,
                                         0x3DA2FAFF, 0x3E24CAE3, 0x3E7C04DD, 0x3EAD033A,
                                         0x3EE1A4B8, 0x3F1007AB, 0x3F3913B3, 0x3F800000};
  CHECK(std::bit_cast<std::array<uint32_t, 16>>(kNf4Table) == bits);
}

TEST_CASE("quantize_4bit lays out bytes and breaks ties as bitsandbytes does") {
  const Path path = GENERATE(Path::kCpu, Path::kPortable);
  const auto packed = [&](const std::vector<float>& values, const char* type) {
    return call(path, "quantize_4bit", {at::tensor(values), 64, type}).flatten();
  };
  CHECK(packed({kNf4Table[1], kNf4Table[2], 1}, "nf4").equal(bytes_of({0x12, 0xF7})));
  CHECK(packed({kNf4Table[8] / 2, -1}, "nf4").equal(bytes_of({0x70})));
  CHECK(packed({0, 0}, "nf4").equal(bytes_of({0x77})));
  CHECK(packed({0, 0}, "fp4").equal(bytes_of({0x00})));
  CHECK(packed({1e-4F, -1e-4F, 0.5F, -0.25F, -1}, "fp4").equal(bytes_of({0x80, 0x5F, 0xB0})));

  const at::Tensor absmax = call_all(path, "quantize_4bit", {at::full({65}, 0.01), 64, "nf4"})[1];
  CHECK(absmax.equal(at::full({2}, 0.01)));
}

TEST_CASE("the CPU and portable paths quantise and decode to the same bits") {
  const char* type = GENERATE("nf4", "fp4");
  const int64_t blocksize = GENERATE(32, 64, 4096);
  const int64_t count = GENERATE(0, 1, 63, 8192, 9001);
  const at::ScalarType dtype = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
  CAPTURE(type, blocksize, count, dtype);
  const at::Tensor w = normal({count}, dtype);
  w.slice(0, 64, 192).zero_();
  const auto expected = call_all(Path::kPortable, "quantize_4bit", {w, blocksize, type});
  const Arguments stored = {expected[0], w.sizes(), expected[1], blocksize, type, dtype};
  const at::Tensor decoded = call(Path::kPortable, "dequantize_4bit", stored);
  for_each_target([&] {
    const auto [packed, absmax] = quantize_4bit(scattered(w), blocksize, type);
    CHECK(same_bits(packed, expected[0]));
    CHECK(same_bits(absmax, expected[1]));
    CHECK(same_bits(call(Path::kCpu, "dequantize_4bit", stored), decoded));
  });
}

TEST_CASE("nested scales are decoded, with an offset that may be bf16") {
  const Path path = GENERATE(Path::kCpu, Path::kPortable);
  constexpr int64_t kBlocks = 300;
  const std::vector<int64_t> shape = {kBlocks / 2, 128};
  const at::Tensor packed = integers(0, 256, {kBlocks * 32}).to(at::kByte);
  const at::Tensor codes = integers(0, 256, {kBlocks});
  const at::Tensor table = at::linspace(-1, 1, 256);
  const at::Tensor outer = at::tensor({0.1F, 10.0F});
  const at::Tensor offset = at::full({}, 5.05, at::kBFloat16);
  const at::Tensor scales = table.take(codes)
                                .mul(outer.repeat_interleave(256).narrow(0, 0, kBlocks))
                                .add(offset.item<float>());
  CHECK(same_bits(
      call(path, "dequantize_4bit",
           {packed, shape, outer, 64, "fp4", at::kFloat, codes.to(at::kByte), table, offset}),
      dequantize_4bit(packed, shape, scales, 64, "fp4", at::kFloat)));
  const at::Tensor a = normal({3, 128});
  CHECK(same_bits(call(path, "gemm_4bit",
                       {scattered(a), scattered(packed), shape, scattered(outer), 64, "fp4", kNone,
                        scattered(codes.to(at::kByte)), scattered(table), offset}),
                  call(path, "gemm_4bit", {a, packed, shape, scales, 64, "fp4"})));
}

TEST_CASE("packed bytes are reinterpreted, whatever dtype stores them") {
  const Path path = GENERATE(Path::kCpu, Path::kPortable);
  const at::ScalarType storage = GENERATE(at::kHalf, at::kBFloat16, at::kFloat);
  Layer layer(64, 128);
  const at::Tensor a = normal({2, 128});
  const at::Tensor expected = layer.times(a, path);
  layer.packed = layer.packed.flatten().view(storage).unsqueeze(1);
  CHECK(same_bits(layer.times(a, path), expected));
}

TEST_CASE("gemm_4bit multiplies by the decoded weight on every path and instruction set") {
  const int64_t m = GENERATE(1, 2, 3, 4, 6, 7, 64, 65);
  const int64_t k = GENERATE(64, 97, 576);
  CAPTURE(m, k);
  Recorder part_result;
  const Layer layer(515, k);
  const at::Tensor a = normal({1, m, k});
  const at::Tensor bias = normal({515});
  const at::Tensor expected = a.to(at::kDouble).matmul(layer.decoded().t()).add(bias);
  CHECK(relative_error(layer.times(a, Path::kPortable, bias), expected) < 2e-6);
  for_each_target([&] {
    part_result.paths.clear();
    CHECK(relative_error(layer.times(a, Path::kCpu, bias), expected) < 2e-6);
    CHECK(part_result.paths == Strings{m <= 64 && k != 97 ? "fused" : "dequantize"});
  });
  CHECK(layer.times(normal({2, 0, k})).sizes() == at::IntArrayRef{2, 0, 515});
  CHECK(layer.times(normal({k})).sizes() == at::IntArrayRef{515});
}

TEST_CASE("gemm_4bit keeps sums and the bias in f32 until its one rounding") {
  const Path path = GENERATE(Path::kCpu, Path::kPortable);
  const int64_t m = GENERATE(1, 8, 65);
  Layer ones(1, 512);
  std::tie(ones.packed, ones.absmax) = quantize_4bit(at::ones({1, 512}), 64, "nf4");
  const at::Tensor a = at::zeros({m, 512}, at::kBFloat16);
  a.narrow(1, 0, 257).fill_(1);
  CHECK(ones.times(a, path, at::full({1}, -256, at::kBFloat16)).eq(1).all().item<bool>());
  a.narrow(1, 511, 1).fill_(-256);
  CHECK(ones.times(a, path).eq(1).all().item<bool>());
  const at::Tensor past_tf32 = at::zeros({m, 512});
  past_tf32.narrow(1, 0, 1).fill_(2049);
  CHECK(ones.times(past_tf32, path).eq(2049).all().item<bool>());
}

TEST_CASE("fused gemm_4bit gives a row the same bits in any batch and on any threads") {
  const Layer layer(301, 1088);
  const at::Tensor a = normal({64, 1088}, GENERATE(at::kFloat, at::kBFloat16));
  check_thread_invariance([&] { return layer.times(a); });
  check_thread_invariance([&] { return layer.decoded(); });
  for_each_target([&] {
    const at::Tensor all = layer.times(a);
    for (int64_t count = 1; count <= 8; ++count) {
      CHECK(same_bits(layer.times(a.narrow(0, 5, count)), all.narrow(0, 5, count)));
    }
  });
}

TEST_CASE("unaligned gemm_4bit warns once, and only where it would have fused") {
  const Path path = GENERATE(Path::kCpu, Path::kPortable);
  const int64_t k = path == Path::kCpu ? 3420 : 3421;
  const Layer layer(4, k);
  const at::Tensor batch = normal({1024, k});
  Recorder part_result;
  for (int i = 0; i < 10; ++i) layer.times(batch, path);
  for (int i = 0; i < 10; ++i) layer.times(batch.detach().requires_grad_()).sum().backward();
  CHECK(part_result.warnings.empty());

  const at::Tensor warned = layer.times(batch[0], path);
  for (int i = 0; i < 9; ++i) CHECK(same_bits(layer.times(batch[0], path), warned));
  REQUIRE(part_result.warnings.size() == 1);
  CHECK_THAT(part_result.warnings[0],
             ContainsSubstring(std::to_string(k)) && ContainsSubstring("64"));

  const auto [packed, absmax] = quantize_4bit(normal({4, k}), 128, "nf4");
  gemm_4bit(batch[0], packed, {4, k}, absmax, 128, "nf4");
  CHECK(part_result.warnings.size() == 2);
}

TEST_CASE("threads that race to an unaligned gemm_4bit share one warning") {
  struct Counter final : c10::WarningHandler {
    void process(const c10::Warning&) override { ++count; }
    std::atomic<int> count = 0;
  } counter;
  const Layer layer(2, 1001);
  const at::Tensor a = normal({1, 1001});
  constexpr int kThreads = 8;
  std::latch start(kThreads);
  std::vector<std::thread> threads(kThreads);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      const c10::WarningUtils::WarningHandlerGuard handling(&counter);
      start.arrive_and_wait();
      layer.times(a);
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(counter.count == 1);
}

TEST_CASE("gemm_4bit has gradients for a and bias, and for nothing else") {
  Layer layer(24, 128);
  const at::Tensor a = normal({2, 3, 128}).requires_grad_();
  const at::Tensor bias = normal({24}).requires_grad_();
  const at::Tensor upstream = normal({2, 3, 24});
  layer.times(a, Path::kCpu, bias).backward(upstream);
  CHECK(relative_error(a.grad(), upstream.to(at::kDouble).matmul(layer.decoded())) < 1e-6);
  CHECK(relative_error(bias.grad(), upstream.sum(at::IntArrayRef{0, 1})) < 1e-6);

  const at::Tensor low = normal({512, 128}, at::kBFloat16);
  const at::Tensor low_bias = normal({24}, at::kBFloat16).requires_grad_();
  layer.times(low, Path::kCpu, low_bias).sum().backward();
  CHECK(low_bias.grad().eq(512).all().item<bool>());

  layer.absmax.requires_grad_();
  CHECK_THROWS_WITH(layer.times(a), ContainsSubstring("absmax has no gradient"));
}

TEST_CASE("the 4-bit ops check every argument and every buffer's length") {
  const Path path = GENERATE(Path::kCpu, Path::kPortable);
  const Layer layer(4, 64);
  const Arguments good = {normal({1, 64}),
                          layer.packed,
                          layer.shape,
                          at::ones({1}),
                          64,
                          "nf4",
                          at::ones({4}),
                          at::ones({4}, at::kByte),
                          at::ones({256}),
                          at::ones({})};
  const auto refused = [&](size_t index, const c10::IValue& value, const char* message) {
    Arguments arguments = good;
    arguments[index] = value;
    CHECK_THROWS_WITH(call(path, "gemm_4bit", arguments),
                      ContainsSubstring("gemm_4bit: ") && ContainsSubstring(message));
  };
  CHECK_NOTHROW(call(path, "gemm_4bit", good));
  refused(0, normal({1, 63}), "64], got [1, 63]");
  refused(1, layer.packed.narrow(0, 0, 127), "packed must have 128 elements");
  refused(1, layer.packed.to(at::kInt), "got int32");
  refused(2, std::vector<int64_t>{4, 8, 8}, "shape must be [N, K]");
  refused(3, layer.absmax, "absmax must have 1 elements");
  refused(4, 48, "power of two from 32 to 4096, got 48");
  refused(4, 0, "got 0");
  refused(5, "int4", "nf4 or fp4, got \"int4\"");
  refused(6, at::ones({5}), "bias must have shape [N] = [4], got [5]");
  refused(7, at::ones({3}, at::kByte), "absmax_8bit must have 4 elements");
  refused(8, at::ones({255}), "absmax_code must have 256 elements");
  refused(8, at::ones({256}, at::kMeta), "absmax_code must be on cpu like a, got meta");
  refused(9, kNone, "got no absmax_offset");
  CHECK_THROWS_WITH(call(path, "dequantize_4bit",
                         {layer.packed, layer.shape, at::ones({3}), 64, "nf4", at::kFloat}),
                    ContainsSubstring("absmax must have 4 elements"));
  CHECK_THROWS_WITH(
      dequantize_4bit(layer.packed, {int64_t{1} << 60, 64}, layer.absmax, 64, "nf4", at::kFloat),
      ContainsSubstring("under 2^63 elements"));
  CHECK_THROWS_WITH(
      call(path, "dequantize_4bit", {layer.packed, layer.shape, layer.absmax, 64, "nf4", at::kInt}),
      ContainsSubstring("got int32"));
}

TEST_CASE("a layer is read from the keys that bitsandbytes saves") {
  const Layer layer(4, 64);
  const std::string state = "p.weight.quant_state.bitsandbytes__nf4";
  const std::string fields = R"({"quant_type": "nf4", "blocksize": 64, "shape": [4, 64])";
  TensorFile file;
  file.tensors = {{"p.weight", layer.packed},
                  {"p.weight.absmax", layer.absmax},
                  {"p.weight.quant_map", at::tensor(at::ArrayRef<float>(kNf4Table))},
                  {state, text_tensor(fields + "}")}};
  const auto refused = [&](const char* message) {
    CHECK_THROWS_WITH(read_weight_4bit(file, "p"),
                      ContainsSubstring("layer \"p\"") && ContainsSubstring(message));
  };
  SECTION("plain") {
    const Weight4bit weight = read_weight_4bit(file, "p");
    CHECK((weight.shape == layer.shape && weight.blocksize == 64 && weight.quant_type == "nf4"));
    CHECK((weight.absmax.is_same(layer.absmax) && !weight.absmax_8bit));
    CHECK_THROWS_WITH(read_weight_4bit(file, "q"), ContainsSubstring("no tensor \"q.weight.quant"));
  }
  SECTION("nested") {
    file.tensors[state] =
        text_tensor(fields + R"(, "nested_blocksize": 256, "nested_offset": 0.5})");
    const at::Tensor codes = file.tensors["p.weight.absmax"] = at::ones({4}, at::kByte);
    const at::Tensor outer = file.tensors["p.weight.nested_absmax"] = at::ones({1});
    refused("no tensor \"p.weight.nested_quant_map\"");
    file.tensors["p.weight.nested_quant_map"] = at::ones({256});
    const Weight4bit weight = read_weight_4bit(file, "p");
    CHECK((weight.absmax.is_same(outer) && weight.absmax_8bit->is_same(codes)));
    CHECK(weight.absmax_offset->item<float>() == 0.5F);
  }
  SECTION("damaged") {
    file.tensors["p.weight.quant_map"].neg_();
    refused("quant_map is not the standard table");
    file.tensors["p.weight"] = layer.packed.narrow(0, 0, 100);
    refused("packed must have 128 elements");
    file.tensors[state] = text_tensor(fields);
    refused("JSON is not valid");
  }
}

}  // namespace guardbit::test
