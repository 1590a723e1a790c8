#include "reference/ops/gemm_4bit.h"

#include <fmt/format.h>
#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "reference/elementwise.h"
#include "reference/evaluator.h"
#include "reference/execution/parallel.h"
#include "reference/execution/tiles.h"
#include "reference/product/operand.h"
#include "reference/sums.h"

namespace guardbit::reference {
namespace {

// How many weights are decoded at a time, unless that is too few rows to be worth a pass over `a`.
constexpr int64_t kDecodedWeights = 1 << 17;
constexpr int64_t kMostRowsForA = 128;

void check_lengths(std::span<const uint8_t> packed, int64_t count, const Array& scales,
                   int64_t blocksize) {
  if (scales.size() != block_count(count, blocksize) || std::ssize(packed) < (count + 1) / 2) {
    throw std::invalid_argument(
        fmt::format("{} bytes and {} scales do not describe {} weights in blocks of {}",
                    packed.size(), scales.size(), count, blocksize));
  }
}

// a · weightᵀ + bias, where product(b) gives a · weightᵀ with b among the terms of its sums.
template <typename Product>
Array add_bias(const Array& a, int64_t columns, const std::optional<Array>& bias, Product product) {
  if (bias && bias->size() != columns) {
    throw std::invalid_argument(
        fmt::format("the bias must have {} elements, not {}", columns, bias->size()));
  }
  if (!bias || !a.evaluator->contract().allows(kSumBeforeBias)) return product(bias);
  return may_round(kSumBeforeBias, product(std::nullopt)) + *bias;
}

}  // namespace

int64_t block_count(int64_t elements, int64_t blocksize) {
  if (blocksize < 1 || blocksize > 4096) {
    throw std::invalid_argument(fmt::format("blocksize must be from 1 to 4096, not {}", blocksize));
  }
  return (elements + blocksize - 1) / blocksize;
}

std::array<double, 16> code_values(std::string_view quant_type) {
  constexpr std::array<uint32_t, 16> kNf4Bits{0xBF800000, 0xBF3239B1, 0xBF066B30, 0xBECA32A0,
                                              0xBE91A24D, 0xBE3D353F, 0xBDBA7871, 0x00000000,
                                              0x3DA2FAFF, 0x3E24CAE3, 0x3E7C04DD, 0x3EAD033A,
                                              0x3EE1A4B8, 0x3F1007AB, 0x3F3913B3, 0x3F800000};
  constexpr std::array<double, 8> kFp4Twelfths{0, 0.0625, 8, 12, 4, 6, 2, 3};
  if (quant_type != "nf4" && quant_type != "fp4") {
    throw std::invalid_argument(fmt::format("quant_type must be nf4 or fp4, not {}", quant_type));
  }
  std::array<double, 16> values{};
  for (size_t code = 0; code < values.size(); ++code) {
    values[code] = quant_type == "nf4"
                       ? std::bit_cast<float>(kNf4Bits[code])
                       : kFloat32.round(kFp4Twelfths[code % 8] / (code < 8 ? 12 : -12));
  }
  return values;
}

Array nested_scales(const Indices& absmax_8bit, const Array& code, const Array& absmax,
                    const Array& offset) {
  Indices groups(absmax_8bit.size());
  for (int64_t j = 0; j < std::ssize(groups); ++j) groups[j] = j / kNestedBlock;
  return take(code, absmax_8bit) * take(absmax, groups) + reshape(offset, {1});
}

Array dequantize_4bit(std::span<const uint8_t> packed, const Shape& shape, const Array& scales,
                      int64_t blocksize, std::string_view quant_type) {
  const int64_t count = element_count(shape);
  check_lengths(packed, count, scales, blocksize);
  const std::array<double, 16> values = code_values(quant_type);
  Array blocks(scales.evaluator, {scales.size(), blocksize});
  for (int64_t i = 0; i < count; ++i) {
    blocks.data[i].value = values[i % 2 == 0 ? packed[i / 2] >> 4 : packed[i / 2] & 15];
  }
  Array weight = could_round("code values", std::move(blocks)) *
                 could_round("scales", reshape(scales, {scales.size(), 1}));
  weight.data.resize(count);  // The last block may be short.
  return reshape(std::move(weight), shape);
}

std::vector<Array> quantize_4bit(const Array& w, int64_t blocksize, std::string_view quant_type) {
  Array absmax(w.evaluator, {block_count(w.size(), blocksize)});
  for (int64_t i = 0; i < w.size(); ++i) {
    double& largest = absmax.data[i / blocksize].value;
    largest = std::max(largest, std::abs(w.data[i].value));
  }

  // bitsandbytes, whose bytes are the standard, gives a short last block of zeros a subnormal scale
  // that it can divide by.
  if (w.size() % blocksize != 0 && absmax.data.back().value == 0)
    absmax.data.back() = {0, kFloat32.min_normal(), kInfinity};

  // What a float32 quotient and a float32 midpoint, both at most 1, can be off by together.
  constexpr double kNearTie = 8 * kUnitRoundoff;
  const std::array<double, 16> values = code_values(quant_type);
  const auto right_codes = [&](int64_t i) {
    const double x = i < w.size() ? w.data[i].value : 0;
    const double share = x == 0 ? 0 : x / absmax.data[i / blocksize].value;
    const auto distance = [share](double value) { return std::abs(value - share); };
    const double least = distance(std::ranges::min(values, {}, distance));
    Indices codes;
    for (int64_t code = 0; code < std::ssize(values); ++code) {
      // Written so that a NaN leaves every code open.
      if (!(distance(values[code]) - least > kNearTie)) codes.push_back(code);
    }
    return codes;
  };
  Array packed(w.evaluator, {(w.size() + 1) / 2, 1});
  for (int64_t i = 0; i < packed.size(); ++i) {
    Indices bytes;
    for (const int64_t high : right_codes(2 * i)) {
      for (const int64_t low : right_codes(2 * i + 1)) bytes.push_back(16 * high + low);
    }
    choose(packed, i, bytes);
  }
  return {packed, absmax};
}

Array gemm_4bit(const Array& a, const PackedWeight& w, const std::optional<Array>& bias) {
  const int64_t columns = w.shape.at(0);
  const int64_t width = w.shape.at(1);
  check_lengths(w.packed, columns * width, w.scales, w.blocksize);
  // A tile starts on a whole block and a whole byte.
  const int64_t unit = std::lcm(w.blocksize, 2);
  const int64_t wanted =
      std::max(divide_up(kDecodedWeights, width), std::min(a.lines(), kMostRowsForA));
  const Tiling tiling{columns, round_up(wanted, unit / std::gcd(unit, width)), /*last_axis=*/true};

  return add_bias(a, columns, bias, [&](const std::optional<Array>& term) {
    const Array left = term ? concat(a, Array(a.evaluator, {a.lines(), 1}, 1)) : a;
    const auto some_columns = [&](Evaluator& e, int64_t first, int64_t last) {
      const Array scales = rows_for(e, w.scales, first * width / w.blocksize,
                                    block_count(last * width, w.blocksize));
      Array weight =
          may_round("decoded weight",
                    dequantize_4bit(w.packed.subspan(first * width / 2), {last - first, width},
                                    scales, w.blocksize, w.quant_type));
      if (term)
        weight = concat(weight, reshape(rows_for(e, *term, first, last), {last - first, 1}));
      return results(linear(e, left, weight));
    };
    return std::move(in_tiles(*a.evaluator, tiling, some_columns)[0]);
  });
}

Array gemm_4bit(const Array& a, Array weight, const std::optional<Array>& bias) {
  weight = may_round("decoded weight", std::move(weight));
  return add_bias(a, weight.dim(0), bias, [&](const std::optional<Array>& term) {
    return term ? linear(a, weight, *term) : linear(a, weight);
  });
}

}  // namespace guardbit::reference
