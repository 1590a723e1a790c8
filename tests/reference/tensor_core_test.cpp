#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "reference/evaluator.h"
#include "reference/sums.h"

using namespace guardbit::reference;

namespace {

using Lines = std::vector<std::vector<double>>;

// Lines of float32 bit patterns, in the given base.
Lines read_floats(const std::filesystem::path& path, int base) {
  Lines lines;
  std::ifstream file(path);
  for (std::string text; std::getline(file, text);) {
    std::istringstream words(text);
    std::vector<double>& line = lines.emplace_back();
    for (std::string word; words >> word;) {
      line.push_back(std::bit_cast<float>(static_cast<uint32_t>(std::stoul(word, nullptr, base))));
    }
  }
  return lines;
}

struct Recording {
  const char* folder;
  TensorCore core;
  Format operands;
};

constexpr Format kE4M3{"float8_e4m3", 4, -6, 8, false};

}  // namespace

TEST_CASE("the accumulator bounds hold on results recorded from real tensor cores") {
  const char* const root = std::getenv("GUARDBIT_TENSOR_CORE_DATA");
  if (root == nullptr) SKIP("GUARDBIT_TENSOR_CORE_DATA does not name the folder of recordings");
  int held = 0;
  int reproduced = 0;
  int scalar_bound_broken = 0;
  for (const auto& [folder, core, operands] : {Recording{"V100-fp16", kVolta, kFloat16},
                                               {"A100-bf16", kAmpere, kBFloat16},
                                               {"A100-tf32", kAmpere.with_tf32(), kTensorFloat32},
                                               {"H100-fp16", kHopper, kFloat16},
                                               {"H100-bf16", kHopper, kBFloat16},
                                               {"H100-E4M3", kHopperFp8, kE4M3},
                                               {"B200-bf16", kHopper, kBFloat16}}) {
    const std::filesystem::path path = std::filesystem::path(root) / folder;
    const Lines a = read_floats(path / "a.txt", 16);
    const Lines b = read_floats(path / "b.txt", 16);
    const Lines c = read_floats(path / "c.txt", 2);  // Absent where c is 0.
    const Lines d = read_floats(path / "d.txt", 2);
    for (size_t i = 0; i < d.size(); ++i) {
      const double start = c.empty() ? 0 : c[i][0];
      double value = start;
      double mass = std::abs(start);
      for (size_t k = 0; k < a[i].size(); ++k) {
        value += a[i][k] * b[i][k];
        mass += std::abs(a[i][k] * b[i][k]);
      }
      const double error = std::abs(d[i][0] - value);
      held += error <= core.growth(std::ssize(a[i])) * (mass + std::abs(value)) / 2;
      scalar_bound_broken += error > scalar_growth(std::ssize(a[i])) * mass;
      reproduced += core.dot(a[i], b[i], operands, start) == d[i][0];
    }
  }
  CHECK(held == 7000);
  CHECK(reproduced == 7000);
  CHECK(scalar_bound_broken > 0);
}

TEST_CASE("long same-sign sums drift toward zero on a tensor core, within the tracked error") {
  const TensorCore core = GENERATE(from_range(kTensorCores));
  const int64_t terms = GENERATE(256, 16384);
  CAPTURE(core.name, terms);
  Evaluator tracked({kFloat16, core});
  Evaluator scalar({kFloat16});
  for (uint64_t seed = 0; seed < 8; ++seed) {
    std::vector<double> a(terms);
    std::vector<double> b(terms);
    for (int64_t k = 0; k < terms; ++k) {
      a[k] = kFloat16.round(Random(seed).uniform(k));
      b[k] = kFloat16.round(Random(seed + 100).uniform(k));
    }
    const auto product = [&](Evaluator& e) {
      return linear(e.input({1, terms}, a), e.input({1, terms}, b)).data[0];
    };
    const Tracked right = product(tracked);
    const double loss = right.value - core.dot(a, b, kFloat16);
    CHECK(loss > 0);
    CHECK(loss <= right.radius);
    CHECK(loss <= 1.25 * std::sqrt(right.variance));
    if (terms > 256) CHECK(loss > 3 * std::sqrt(product(scalar).variance));
  }
}

TEST_CASE("a subnormal operand costs a tensor core the bits that the bound allows for") {
  // The first product is 2^-24 · 2^10, but it aligns as 2^-14 · 2^10, and so cuts the second.
  const std::vector<double> a{0x1p-24, 0x1.ffcp-14};
  const std::vector<double> b{0x1p10, 0x1.ffcp-14};
  Evaluator evaluator({kFloat16, kHopper});
  const Tracked right = linear(evaluator.input({1, 2}, a), evaluator.input({1, 2}, b)).data[0];
  const double loss = right.value - kHopper.dot(a, b, kFloat16);
  CHECK(loss > kHopper.growth(2) * right.value);
  CHECK(loss <= right.radius);
}
