// A seeded sequence of random choices.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string_view>
#include <vector>

#include "reference/random.h"

namespace guardbit::harness {

class Choices {
 public:
  Choices(uint64_t seed, std::string_view name) : random_(reference::Random(seed).fork(name)) {}

  /// On [0, 1).
  double uniform() { return random_.uniform(made_++); }
  bool chance(double probability) { return uniform() < probability; }
  /// Both ends are included.
  int64_t between(int64_t low, int64_t high) { return random_.integer(made_++, low, high); }
  int64_t below(int64_t count) { return between(0, count - 1); }
  /// As between, but each power of two is as likely as the next.
  int64_t spread(int64_t low, int64_t high) {
    return std::min<int64_t>(high, low * std::pow((high + 1.0) / low, uniform()));
  }
  uint64_t seed() { return between(0, (int64_t{1} << 31) - 1); }

  template <typename Item>
  const Item& one_of(const std::vector<Item>& items) {
    return items[below(std::ssize(items))];
  }

 private:
  reference::Random random_;
  uint64_t made_ = 0;
};

}  // namespace guardbit::harness
