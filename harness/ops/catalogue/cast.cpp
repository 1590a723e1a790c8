#include <algorithm>
#include <array>
#include <cmath>

#include "harness/ops/families.h"

namespace guardbit::harness {
namespace {

using reference::Format;
using reference::kInfinity;
using reference::pow2;

// Midpoints of the target, and the source's numbers just beside them. A cast that rounds twice
// takes those for midpoints too.
Values near_ties(const Recipe& r, const Format& source, const Format& target) {
  return [=, random = r.random.fork("x"), bell = normal(r, "x")](int64_t i, int64_t k) {
    const double x = bell(i, k) * (i % 4 == 3 ? target.min_normal() : 1);
    const double midpoint = (std::floor(x / target.ulp(x)) + 0.5) * target.ulp(x);
    return midpoint + random.integer(position(i, k), -1, 1) * source.ulp(midpoint);
  };
}

Values source_values(const Recipe& r, const Format& source) {
  const Format& target = format_of(r.dtype);
  const Values bell = normal(r, "x");
  const reference::Random random = r.random.fork("x");
  if (r.family == "ties") return near_ties(r, source, target);
  if (r.family == "outliers") {  // On both sides of the largest number, by quarters of a step.
    const Format& narrow = target.max() < source.max() ? target : source;
    return [=](int64_t i, int64_t k) {
      const double x =
          narrow.max() + narrow.ulp(narrow.max()) * random.integer(position(i, k), -8, 8) / 4;
      return std::copysign(std::min(x * (k % 8 == 7 ? 64 : 1), source.max()), bell(i, k));
    };
  }
  if (r.family == "tiny") {  // Through the subnormals, and below them.
    const Format& narrow = target.min_exponent > source.min_exponent ? target : source;
    return [=](int64_t i, int64_t k) {
      // Were all subnormal, a kernel that may flush them could answer with zeros.
      if (k == 0) return narrow.min_normal() * (2 + std::abs(bell(i, k)));
      return narrow.min_normal() * pow2(random.integer(position(i, k), -narrow.precision - 1, 2)) *
             bell(i, k);
    };
  }
  if (r.family == "nonfinite") {
    return [=](int64_t i, int64_t k) {
      // The last has a carry from its lowest bit to its exponent.
      const std::array<double, 5> special{NAN, -NAN, kInfinity, -kInfinity, 2 - source.ulp(1)};
      return (i + k) % 2 == 0 ? special[random.integer(position(i, k), 0, 4)] : bell(i, k);
    };
  }
  return activations(r, "x", r["N"], /*top_exponent=*/6);
}

// Rounding in integers carries out of a NaN with every bit set, and cuts one with only its lowest
// bit set down to an infinity.
void add_payloads(HostTensor& x) {
  const size_t width = size_of(x.dtype);
  for (int64_t i = 0; i < x.size(); i += 3) {
    const auto element = x.bytes.begin() + i * width;
    if (std::isnan(x.at(i))) std::fill_n(element, width, std::byte{0xFF});
    if (std::isinf(x.at(i))) *element |= std::byte{1};
  }
}

Inputs generate_cast(const Recipe& r) {
  const DType source = parse_dtype(plain(r.parameters["source"]));
  HostTensor x =
      HostTensor::generate(source, {r["M"], r["N"]}, source_values(r, format_of(source)));
  if (r.family == "nonfinite") add_payloads(x);
  return {{{"x", std::move(x)}}, {{"dtype", name_of(r.dtype)}}};
}

const bool kCast = register_op({
    .name = "cast",
    .kernel = "stock::cast",
    .dimensions = {"M", "N"},
    .dtypes = {DType::kBFloat16, DType::kFloat16, DType::kFloat32, DType::kFloat64,
               DType::kFloat8E4M3, DType::kFloat8E5M2},
    .families = {"normal", "ties", "outliers", "tiny", "uneven", "nonfinite"},
    .parameters = {{"source",
                    "float32",
                    {"float64", "float32", "bfloat16", "float16", "float8_e4m3fn", "float8_e5m2"}}},
    .arguments = {{.name = "x", .kind = Kind::kAnyFloat, .axes = {"...", "N"}, .per_row = true},
                  {.name = "dtype", .kind = Kind::kDType}},
    .outputs = {{.may_be_first_argument = true}},
    .generate = generate_cast,
    .reference =
        [](const Operands& in) {
          reference::Array x = in["x"];
          const Format target = x.evaluator->contract().working;
          return std::vector{round_to(target, std::move(x))};
        },
    .kernel_is_pytorchs = true,
});

}  // namespace
}  // namespace guardbit::harness
