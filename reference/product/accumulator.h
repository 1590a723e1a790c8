// How hardware adds up products, and how much that can cost.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "reference/format.h"

namespace guardbit::reference {

/// A tensor core adds `block` products and the running sum at once. It aligns them to the largest,
/// keeping `aligned_bits` fraction bits, and cuts the result to `sum_bits`. Both steps truncate.
struct TensorCore {
  std::string_view name;
  int block;  ///< For 16-bit operands.
  int aligned_bits;
  int sum_bits;
  double product_loss = 0;  ///< The share that a product may usually lose, toward zero.

  /// The same unit on tf32 operands, of which it takes half as many.
  constexpr TensorCore with_tf32() const { return {name, block / 2, aligned_bits, sum_bits}; }

  /// The same where each product is three of tf32, and so takes three places in a block. If the
  /// parts are truncated, the low ones lose up to 2^-21 each, and their own product of up to 2^-20
  /// is left out. The usual loss is a quarter of that.
  constexpr TensorCore with_split_tf32() const {
    return {name, std::max(block / 6, 1), aligned_bits, sum_bits, 0x1p-21};
  }

  /// The worst error of a sum of `terms` products, as a share of its largest partial sum.
  double growth(int64_t terms) const;

  /// The mean squared error of such a sum, as a share of Σ product² + sum².
  double variance_factor(int64_t terms) const;

  /// Carries out start + Σ a[k]·b[k] as the hardware does, for operands of the given format.
  double dot(std::span<const double> a, std::span<const double> b, const Format& operands,
             double start = 0) const;
};

inline constexpr TensorCore kVolta{"volta", 4, 23, 23};
inline constexpr TensorCore kTuring{"turing", 4, 24, 23};
inline constexpr TensorCore kAmpere{"ampere", 8, 24, 23};
inline constexpr TensorCore kAda{"ada", 8, 24, 23};
inline constexpr TensorCore kHopper{"hopper", 16, 25, 23};
inline constexpr TensorCore kBlackwell{"blackwell", 16, 25, 23};
// A unit that keeps fewer bits of fp8 products has a second model, named so.
inline constexpr TensorCore kAdaFp8{"ada-fp8", 16, 13, 13};
inline constexpr TensorCore kHopperFp8{"hopper-fp8", 32, 13, 13};
inline constexpr std::array kTensorCores{kVolta,  kTuring,    kAmpere, kAda,
                                         kHopper, kBlackwell, kAdaFp8, kHopperFp8};

/// That of an NVIDIA GPU with this compute capability.
constexpr const TensorCore& tensor_core_of(int major, int minor) {
  if (major >= 9) return major == 9 ? kHopper : kBlackwell;
  if (major == 8) return minor == 9 ? kAda : kAmpere;
  return major == 7 && minor >= 5 ? kTuring : kVolta;
}

/// How one product adds up its terms.
struct Accumulator {
  /// The unit that it may run on, besides float32 arithmetic, and the format that this reads.
  std::optional<TensorCore> core = std::nullopt;
  Format operands = kFloat32;
  bool is_integer = false;  ///< Whether the sums are exact, in int32.
  /// After so many terms the sum so far is added to a float32 total, and starts again. 0 is never.
  int64_t run = 0;
  int64_t more_roundings = 0;  ///< To float32, as of scales.

  int64_t run_length(int64_t terms) const { return run > 0 ? std::min(run, terms) : terms; }
  /// Carries out Σ a[k]·b[k] on the core, or in integers.
  double dot(std::span<const double> a, std::span<const double> b) const;
};

/// As TensorCore::growth, for float32 arithmetic that rounds to nearest, in any order.
double scalar_growth(int64_t terms);

/// As TensorCore::variance_factor, for float32 arithmetic that rounds to nearest, in any order.
double scalar_variance_factor(int64_t terms);

/// One of the orders in which kernels add: interleaved lanes, restarted after every `run` terms.
struct SumOrder {
  int lanes = 1;
  int64_t run = INT64_MAX;
  bool backwards = false;

  /// Carries out Σ a[k]·b[k] in float32.
  double dot(std::span<const double> a, std::span<const double> b) const;
};

}  // namespace guardbit::reference
