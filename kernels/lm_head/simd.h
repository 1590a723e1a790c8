// The vectorised loops of lm_head, over one row of logits.
#pragma once

#include <cstdint>
#include <limits>

namespace guardbit {

/// The maximum of logits that are all -inf. Being finite, it can be subtracted from them.
inline constexpr float kLowestMaximum = std::numeric_limits<float>::lowest();

/// In f32, exp of this is 0. Raising a shifted logit to it keeps -inf out of the product x exp(x).
inline constexpr float kVanishingLogit = -200;

namespace simd {

/// With x = z - maximum: the sums of exp(x) and of x exp(x).
struct RowSummary {
  float maximum;
  float sum;
  float moment;
};

/// Divides the logits by the temperature in place, and summarises the result z.
RowSummary summarise_logits(float* logits, int64_t count, float temperature);

/// logits[i] = factor * exp(logits[i] / temperature - maximum).
void exponentiate_logits(float* logits, int64_t count, float temperature, float maximum,
                         float factor);

}  // namespace simd
}  // namespace guardbit
