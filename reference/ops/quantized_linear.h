#pragma once

#include <optional>
#include <variant>

#include "reference/blocks/decode.h"
#include "reference/blocks/quantize.h"

namespace guardbit::reference {

/// A rounding point: a kernel with quantised activations may decode both operands to the working
/// format. One with unquantised ones may always do that to the weight.
inline constexpr const char* kDecodedOperands = "decoded operands";

/// The left operand x[M, K].
struct Activations {
  std::variant<Array, BlockTensors> values;
  /// If they are not quantised: how the kernel does that itself, if it does.
  std::optional<Quantizer> quantizer = std::nullopt;
};

/// x · wᵀ + bias, on the operands as they are quantised. With `ids`, w is [E, N, K] and the bias
/// [E, N], and row i takes the expert ids[i]; -1 gives zeros.
Array quantized_linear(Evaluator& evaluator, const Activations& x, const BlockTensors& w,
                       const std::optional<Array>& bias, const std::optional<Indices>& ids);

}  // namespace guardbit::reference
