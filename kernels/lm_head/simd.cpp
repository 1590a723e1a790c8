#include "kernels/lm_head/simd.h"

#include <algorithm>

#include "kernels/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/lm_head/simd.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include "kernels/simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace guardbit::simd::HWY_NAMESPACE {
namespace {

// Highway's Max and Exp both lose NaN, which must reach the results.
HWY_INLINE Vector shifted(Vector z, float maximum) {
  const Vector x = hn::Sub(z, hn::Set(kFloats, maximum));
  const Vector lowest = hn::Set(kFloats, kVanishingLogit);
  return hn::IfThenElse(hn::Lt(x, lowest), lowest, x);
}

HWY_INLINE Vector exp_or_nan(Vector x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(kFloats, x));
}

HWY_INLINE auto lanes_left(int64_t count) { return hn::FirstN(kFloats, std::min(count, kLanes)); }

RowSummary summarise_logits(float* logits, int64_t count, float temperature) {
  Vector largest = hn::Set(kFloats, kLowestMaximum);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector z = hn::Div(load(logits + i, count - i), hn::Set(kFloats, temperature));
    store(z, logits + i, count - i);
    largest = hn::IfThenElse(hn::And(lanes_left(count - i), hn::Gt(z, largest)), z, largest);
  }
  const float maximum = hn::ReduceMax(kFloats, largest);

  Vector sum = hn::Zero(kFloats);
  Vector moment = hn::Zero(kFloats);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector x =
        hn::IfThenElse(lanes_left(count - i), shifted(load(logits + i, count - i), maximum),
                       hn::Set(kFloats, kVanishingLogit));
    const Vector e = exp_or_nan(x);
    sum = hn::Add(sum, e);
    moment = hn::MulAdd(x, e, moment);
  }
  return {maximum, hn::ReduceSum(kFloats, sum), hn::ReduceSum(kFloats, moment)};
}

void exponentiate_logits(float* logits, int64_t count, float temperature, float maximum,
                         float factor) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector z = hn::Div(load(logits + i, count - i), hn::Set(kFloats, temperature));
    store(hn::Mul(exp_or_nan(shifted(z, maximum)), hn::Set(kFloats, factor)), logits + i,
          count - i);
  }
}

}  // namespace
}  // namespace guardbit::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace guardbit::simd {

HWY_EXPORT(summarise_logits);
HWY_EXPORT(exponentiate_logits);

RowSummary summarise_logits(float* logits, int64_t count, float temperature) {
  return GUARDBIT_DISPATCH(summarise_logits)(logits, count, temperature);
}

void exponentiate_logits(float* logits, int64_t count, float temperature, float maximum,
                         float factor) {
  GUARDBIT_DISPATCH(exponentiate_logits)(logits, count, temperature, maximum, factor);
}

}  // namespace guardbit::simd
#endif
