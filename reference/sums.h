// Sums and matrix products, accumulated in any order.
#pragma once

#include <string_view>

#include "reference/array.h"

namespace guardbit::reference {

/// x[..., K] · w[N, K]ᵀ. If w has leading axes too, x[..., M, K] has the same ones.
Array linear(const Array& x, const Array& w);

/// As linear, with bias[N] as one more term of each sum.
Array linear(const Array& x, const Array& w, const Array& bias);

/// The sum along the last axis, which stays, with size 1.
Array sum(const Array& x);

/// The running sums along the last axis.
Array cumsum(Array x);

/// total + addend, where `total` is a sum of so many terms, which a kernel may start from `addend`.
Array add_to_sum(Array total, const Array& addend, int64_t terms);

/// As sum, where the kernel may keep the running sum in the working format.
Array narrow_sum(std::string_view name, const Array& x);

}  // namespace guardbit::reference
