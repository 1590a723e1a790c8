// A witness is one sound kernel, simulated: the reference with its roundings really carried out.
#pragma once

#include <string_view>

#include "reference/product/accumulator.h"
#include "reference/random.h"

namespace guardbit::reference {

/// Witnesses are numbered from 0, and each makes its own choices where the contract leaves one.
/// The first few round for real, as kernels do. The rest add a random error of a rounding's size,
/// which shows how much the statistics vary by chance on these inputs.
class Witness {
 public:
  static constexpr int kRealRoundings = 6;

  explicit Witness(int number) : number_(number), random_(number) {}

  /// Whether the optional rounding called `name` is taken. Witnesses 0 and 1 take them all.
  bool takes(std::string_view name) const {
    if (number_ < 2 || number_ >= kRealRoundings) return true;
    return number_ > 2 && random_.fork(name).bits(0) % 2 == 0;
  }

  /// A free choice between two ways to compute something, each taken by about half the witnesses.
  bool prefers(std::string_view way) const { return random_.fork(way).bits(1) % 2 == 0; }

  /// x after an optional rounding to a multiple of `step`. Equal values get equal errors. On a
  /// shifted grid close values get close errors too, as in a kernel that scales before it rounds.
  double round(double x, double step) const {
    const double rounded = Format::round_to_multiple(x, step);
    if (number_ < kRealRoundings || rounded == x || !std::isfinite(x)) return rounded;
    if (number_ % 4 == 3) return x + step * (random_.uniform(std::bit_cast<uint64_t>(x)) - 0.5);
    const double shift = step * random_.uniform(exponent_of(step));
    return Format::round_to_multiple(x + shift, step) - shift;
  }

  /// The share of its allowed error by which every function value is off, in the same direction.
  double function_skew() const { return (number_ + 1) % 3 * 0.25 - 0.25; }

  /// Whether matrix products run on the contract's tensor core, if it has one.
  bool uses_tensor_core() const { return number_ % 2 == 0; }

  /// Into how many parts, of at most `most`, a sum is cut.
  int64_t parts(int64_t most) const { return std::max<int64_t>(1, most >> (number_ / 2 % 4)); }

  SumOrder order() const {
    if (number_ < 4) return {.backwards = number_ >= 2};
    return {.lanes = 1 << random_.integer(0, 0, 4),
            .run = int64_t{32} << random_.integer(1, 0, 8),
            .backwards = random_.bits(2) % 2 == 0};
  }

 private:
  int number_;
  Random random_;
};

}  // namespace guardbit::reference
