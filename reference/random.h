// Counter-based random numbers. Only integer and basic IEEE operations are used, so a seed gives
// the same bits on every machine.
#pragma once

#include <cstdint>
#include <string_view>

namespace guardbit::reference {

class Random {
 public:
  explicit constexpr Random(uint64_t seed) : key_(scramble(seed)) {}

  /// An unrelated stream for each name.
  constexpr Random fork(std::string_view name) const {
    Random child = *this;
    for (const char letter : name) child = Random(child.key_ ^ static_cast<uint8_t>(letter));
    return child;
  }

  constexpr uint64_t bits(uint64_t counter) const { return scramble(key_ + scramble(counter)); }

  /// Uniform on [0, 1).
  constexpr double uniform(uint64_t counter) const {
    return static_cast<double>(bits(counter) >> 11) * 0x1p-53;
  }

  /// Uniform on the integers from `low` to `high`, both included.
  constexpr int64_t integer(uint64_t counter, int64_t low, int64_t high) const {
    return low + static_cast<int64_t>(bits(counter) % static_cast<uint64_t>(high - low + 1));
  }

  /// Bell-shaped with mean 0 and variance 1: a sum of four uniform numbers, so within ±3.5.
  constexpr double normal(uint64_t counter) const {
    const auto halves = [](uint64_t word) { return (word >> 32) + (word & 0xFFFFFFFF); };
    const uint64_t first = bits(counter);
    const uint64_t total = halves(first) + halves(scramble(first));
    return (static_cast<double>(total) * 0x1p-32 - 2) * 1.7320508075688772;
  }

 private:
  // One step of SplitMix64.
  static constexpr uint64_t scramble(uint64_t x) {
    x += 0x9E3779B97F4A7C15;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
    return x ^ (x >> 31);
  }

  uint64_t key_;
};

}  // namespace guardbit::reference
