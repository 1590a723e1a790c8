// How f32 activations are brought into f16's range before a 16-bit product. Free of LibTorch.
#pragma once

namespace guardbit {

/// "Largest" below is the largest finite magnitude. The product is scaled back in f32.
enum class Scaling {
  /// Round as is: a value past 65504 becomes inf.
  kNone,
  /// Divide each row by its L2 norm; a zero row by 1.
  kL2,
  /// One power of two for all rows, once the largest of all passes kLargestUnscaled.
  kTensor,
  /// A power of two for each row whose largest is outside [kSmallestUnscaled, kLargestUnscaled].
  kRow,
};

inline constexpr float kSmallestUnscaled = 0x1p-4F;
inline constexpr float kLargestUnscaled = 0x1p15F;

/// A power of two moves the largest into [2^14, 2^15): it is 2^(14 - floor(log2(largest))),
inline constexpr int kScaledExponent = 14;
/// but at most 2^126, so that its inverse is a normal f32 too.
inline constexpr int kLargestShift = 126;

}  // namespace guardbit
