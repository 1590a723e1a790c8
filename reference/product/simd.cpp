#include "reference/product/simd.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <cmath>
#include <type_traits>

// That leaves the baseline, AVX2, AVX-512 and NEON. The loops keep vectors in arrays, which the
// sizeless types of SVE and RVV forbid.
#define HWY_DISABLED_TARGETS                                                                   \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_SVE | \
   HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/product/simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace guardbit::reference::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

Sizes sizes_of(std::span<const double> values) {
  const hn::ScalableTag<double> d;
  const hn::RebindToUnsigned<decltype(d)> du;
  const auto infinity = hn::Set(d, kInfinity);
  auto smallest = infinity;
  auto largest = hn::Zero(d);
  auto quantum = infinity;
  auto fourths = hn::Zero(d);
  const auto take = [&](auto x) HWY_ATTR {
    const auto size = hn::Abs(x);
    const auto counts = hn::And(hn::Gt(size, hn::Zero(d)), hn::Lt(size, infinity));
    // Clearing the lowest bit of the fraction takes that bit's worth away. A power of two has none.
    const auto bits = hn::BitCast(du, size);
    const auto rest = hn::BitCast(d, hn::And(bits, hn::Sub(bits, hn::Set(du, 1))));
    const auto is_power = hn::Eq(hn::And(size, infinity), size);
    const auto lowest_bit = hn::Sub(size, hn::IfThenZeroElse(is_power, rest));
    smallest = hn::Min(smallest, hn::IfThenElse(counts, size, infinity));
    const auto counted = hn::IfThenElseZero(counts, size);
    largest = hn::Max(largest, counted);
    fourths = hn::MulAdd(hn::Mul(counted, counted), hn::Mul(counted, counted), fourths);
    quantum = hn::Min(quantum, hn::IfThenElse(counts, lowest_bit, infinity));
  };
  size_t k = 0;
  for (; k + hn::Lanes(d) <= values.size(); k += hn::Lanes(d)) take(hn::LoadU(d, &values[k]));
  if (k < values.size()) take(hn::LoadN(d, &values[k], values.size() - k));
  return {hn::ReduceMin(d, smallest), hn::ReduceMax(d, largest), hn::ReduceMin(d, quantum),
          hn::ReduceSum(d, fourths)};
}

TermSums sum_terms(std::span<const double> a, std::span<const double> b) {
  const hn::ScalableTag<double> d;
  auto mass = hn::Zero(d);
  auto squares = hn::Zero(d);
  const auto take = [&](auto term) HWY_ATTR {
    mass = hn::Add(mass, hn::Abs(term));
    squares = hn::Add(squares, hn::Mul(term, term));
  };
  size_t k = 0;
  for (; k + hn::Lanes(d) <= a.size(); k += hn::Lanes(d))
    take(hn::Mul(hn::LoadU(d, &a[k]), hn::LoadU(d, &b[k])));
  if (k < a.size())
    take(hn::Mul(hn::LoadN(d, &a[k], a.size() - k), hn::LoadN(d, &b[k], a.size() - k)));
  return {hn::ReduceSum(d, mass), hn::ReduceSum(d, squares)};
}

void narrow(std::span<const double> values, float* sizes, float* squares) {
  const hn::ScalableTag<double> d;
  const hn::Rebind<float, decltype(d)> df;
  size_t k = 0;
  for (; k + hn::Lanes(d) <= values.size(); k += hn::Lanes(d)) {
    const auto size = hn::Abs(hn::DemoteTo(df, hn::LoadU(d, &values[k])));
    hn::StoreU(size, df, sizes + k);
    hn::StoreU(hn::Mul(size, size), df, squares + k);
  }
  for (; k < values.size(); ++k) {
    sizes[k] = std::abs(static_cast<float>(values[k]));
    squares[k] = sizes[k] * sizes[k];
  }
}

template <typename D>
HWY_INLINE void add_to(D d, hn::Vec<D> x, double* sums) {
  if constexpr (std::is_same_v<hn::TFromD<D>, double>) {
    hn::StoreU(hn::Add(hn::LoadU(d, sums), x), d, sums);
  } else {
    const hn::Repartition<double, D> wide;
    add_to(wide, hn::PromoteLowerTo(wide, x), sums);
    add_to(wide, hn::PromoteUpperTo(wide, x), sums + hn::Lanes(wide));
  }
}

// kVectors vectors' worth of a panel's lines, times a group of plain lines, all in registers.
template <int kVectors, typename D, typename T = hn::TFromD<D>>
HWY_INLINE void add_block(D d, const T* panel, const T* group, int64_t terms, double* sums) {
  hn::Vec<D> totals[kGroup][kVectors];
#pragma GCC unroll 16
  for (int n = 0; n < kGroup * kVectors; ++n) totals[n / kVectors][n % kVectors] = hn::Zero(d);
  for (int64_t n = 0; n < kGroup * kPanel; n += 8) hwy::Prefetch(sums + n);
#pragma GCC unroll 2
  for (int64_t k = 0; k < terms; ++k) {
#pragma GCC unroll 16
    for (int n = 0; n < kGroup * kVectors; ++n) {
      const int j = n / kVectors;
      const int v = n % kVectors;
      totals[j][v] = hn::MulAdd(hn::LoadU(d, panel + k * kPanel + v * hn::Lanes(d)),
                                hn::Set(d, group[j * terms + k]), totals[j][v]);
    }
  }
#pragma GCC unroll 16
  for (int n = 0; n < kGroup * kVectors; ++n) {
    const int j = n / kVectors;
    const int v = n % kVectors;
    add_to(d, totals[j][v], sums + j * kPanel + v * hn::Lanes(d));
  }
}

template <typename T>
void add_blocks(const T* panels, const T* lines, const Extent& extent, double* sums) {
  const hn::CappedTag<T, kPanel> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  constexpr int kVectors = kLanes < kPanel ? 2 : 1;
  // This many lines of panels stay in the second-level cache while the groups pass through the
  // first.
  constexpr int64_t kCached = 512 / sizeof(T);
  const auto [panel_lines, count, terms] = extent;
  for (int64_t first = 0; first < panel_lines; first += kCached) {
    const int64_t last = std::min(panel_lines, first + kCached);
    for (int64_t j = 0; j < count; j += kGroup) {
      for (int64_t i = first; i < last; i += kVectors * kLanes) {
        const int64_t panel = i / kPanel;
        add_block<kVectors>(d, panels + panel * terms * kPanel + i % kPanel, lines + j * terms,
                            terms, sums + (panel * count + j) * kPanel + i % kPanel);
      }
    }
  }
}

void add_wide_products(const double* panels, const double* lines, const Extent& extent,
                       double* sums) {
  add_blocks(panels, lines, extent, sums);
}

void add_narrow_products(const float* panels, const float* lines, const Extent& extent,
                         double* sums) {
  add_blocks(panels, lines, extent, sums);
}

void ordered_dots(const SumOrder& order, std::span<const double> line, const double* panel,
                  float* dots) {
  const hn::CappedTag<double, kPanel> d;
  const hn::Rebind<float, decltype(d)> df;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  constexpr int kVectors = kPanel / kLanes;
  const int64_t terms = std::ssize(line);
  std::fill_n(dots, kPanel, 0.0F);
  for (int64_t first = 0, last = 0; first < terms; first = last) {
    last = first + std::min(order.run, terms - first);
    hn::Vec<decltype(df)> run[kVectors];
    for (auto& total : run) total = hn::Zero(df);
    for (int lane = 0; lane < order.lanes; ++lane) {
      hn::Vec<decltype(df)> partial[kVectors];
#pragma GCC unroll 16
      for (auto& total : partial) total = hn::Zero(df);
      for (int64_t n = first + lane; n < last; n += order.lanes) {
        const int64_t k = order.backwards ? terms - 1 - n : n;
#pragma GCC unroll 16
        for (int v = 0; v < kVectors; ++v) {
          const auto product =
              hn::Mul(hn::Set(d, line[k]), hn::LoadU(d, panel + k * kPanel + v * kLanes));
          partial[v] = hn::DemoteTo(df, hn::Add(hn::PromoteTo(d, partial[v]), product));
        }
      }
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) run[v] = hn::Add(run[v], partial[v]);
    }
    for (int v = 0; v < kVectors; ++v)
      hn::StoreU(hn::Add(hn::LoadU(df, dots + v * kLanes), run[v]), df, dots + v * kLanes);
  }
}

}  // namespace guardbit::reference::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace guardbit::reference::simd {

HWY_EXPORT(sizes_of);
HWY_EXPORT(sum_terms);
HWY_EXPORT(narrow);
HWY_EXPORT(add_wide_products);
HWY_EXPORT(add_narrow_products);
HWY_EXPORT(ordered_dots);

Sizes sizes_of(std::span<const double> values) { return HWY_DYNAMIC_DISPATCH(sizes_of)(values); }

TermSums sum_terms(std::span<const double> a, std::span<const double> b) {
  return HWY_DYNAMIC_DISPATCH(sum_terms)(a, b);
}

void narrow(std::span<const double> values, float* sizes, float* squares) {
  HWY_DYNAMIC_DISPATCH(narrow)(values, sizes, squares);
}

void add_products(const double* panels, const double* lines, const Extent& extent, double* sums) {
  HWY_DYNAMIC_DISPATCH(add_wide_products)(panels, lines, extent, sums);
}

void add_products(const float* panels, const float* lines, const Extent& extent, double* sums) {
  HWY_DYNAMIC_DISPATCH(add_narrow_products)(panels, lines, extent, sums);
}

void ordered_dots(const SumOrder& order, std::span<const double> line, const double* panel,
                  std::span<float, kPanel> dots) {
  HWY_DYNAMIC_DISPATCH(ordered_dots)(order, line, panel, dots.data());
}

}  // namespace guardbit::reference::simd
#endif
