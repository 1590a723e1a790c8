#include "reference/format.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "reference/random.h"

using namespace guardbit::reference;

namespace {

// The value of a 16-bit pattern, from the definition. The pattern of infinity reads as the next
// power of two, which is where rounding puts the boundary of overflow.
double decode(const Format& format, int bits) {
  const int fraction_bits = format.precision - 1;
  const int exponent = bits >> fraction_bits;
  const int fraction = bits & ((1 << fraction_bits) - 1);
  const int significand = exponent == 0 ? fraction : fraction + (1 << fraction_bits);
  return std::ldexp(significand, std::max(exponent, 1) - 1 + format.min_exponent - fraction_bits);
}

}  // namespace

TEST_CASE("every 16-bit number, midpoint and neighbour of a midpoint rounds correctly") {
  const auto [format, infinity] =
      GENERATE(std::pair(kFloat16, 0x7C00), std::pair(kBFloat16, 0x7F80));
  int wrong = 0;
  for (int bits = 0; bits < infinity; ++bits) {
    const double low = decode(format, bits);
    const double middle = (low + decode(format, bits + 1)) / 2;
    const double high = bits + 1 == infinity ? kInfinity : decode(format, bits + 1);
    for (const double sign : {1.0, -1.0}) {
      wrong += format.round(sign * low) != sign * low;
      wrong += format.round(sign * std::nextafter(middle, 0)) != sign * low;
      wrong += format.round(sign * middle) != sign * (bits % 2 == 0 ? low : high);
      wrong += format.round(sign * std::nextafter(middle, kInfinity)) != sign * high;
    }
    wrong += format.ulp(low) != 2 * (middle - low);
  }
  CHECK(wrong == 0);
  CHECK(format.max() == decode(format, infinity - 1));
}

TEST_CASE("float32 rounding agrees with the processor's") {
  const Random random(1);
  int wrong = 0;
  for (int i = 0; i < 200'000; ++i) {
    const double x = std::ldexp(random.normal(i), static_cast<int>(random.integer(i, -155, 125)));
    wrong += kFloat32.round(x) != static_cast<float>(x);
  }
  CHECK(wrong == 0);
}

TEST_CASE("rounding is done once, and keeps signs and special values") {
  CHECK(kFloat16.round(1 + 0x1p-11 + 0x1p-40) == 1.0009765625);
  CHECK(kBFloat16.round(1 + 3 / 512.0) == 1.0078125);
  CHECK(kTensorFloat32.round(2049) == 2048);
  CHECK(std::signbit(kFloat16.round(-1e-30)));
  CHECK(std::isnan(kFloat16.round(NAN)));
  CHECK(kFloat16.round(-kInfinity) == -kInfinity);
  CHECK(kFloat16.round(1e300) == kInfinity);
  CHECK(kFloat16.round_precision(290000) == 290048);
}

TEST_CASE("the generator is SplitMix64, and its normal numbers have unit variance") {
  // Worked out apart from this code: changing these bits would orphan every stored input hash.
  CHECK(Random(0).bits(0) == 0x0B4CE4DDAC06E7BF);
  const Random random = Random(7).fork("x");
  double sum = 0;
  double squares = 0;
  for (int i = 0; i < 100'000; ++i) {
    sum += random.normal(i);
    squares += random.normal(i) * random.normal(i);
  }
  CHECK(std::abs(sum / 1e5) < 0.015);
  CHECK(std::abs(squares / 1e5 - 1) < 0.02);
}
