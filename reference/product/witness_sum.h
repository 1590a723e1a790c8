// How a witness carries out a float32 sum.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

#include "reference/witness.h"

namespace guardbit::reference {

/// One chain of additions errs far more than blocks do, and where one long sum moves many outputs,
/// its error is a single draw. So some witnesses draw again, with a chain of shuffled terms.
struct WitnessSum {
  SumOrder order;
  std::optional<Random> shuffle;

  WitnessSum(const Witness& witness, int64_t terms) : order(witness.order()) {
    if (order.run >= terms || !witness.prefers("one chain")) return;
    shuffle = Random(order.run + order.lanes);
    order = {.backwards = order.backwards};
  }

  /// Puts the terms, each of `width` values, in the order in which they are added.
  void arrange(std::span<double> terms, int64_t width = 1) const {
    if (!shuffle) return;
    const auto term = [&](int64_t k) { return terms.subspan(k * width, width); };
    for (int64_t k = std::ssize(terms) / width - 1; k > 0; --k)
      std::ranges::swap_ranges(term(k), term(shuffle->integer(k, 0, k)));
  }
};

}  // namespace guardbit::reference
