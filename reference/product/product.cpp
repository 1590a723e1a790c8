// Matrix products, tile by tile. Only a tile of either operand is ever unpacked.
#include <fmt/format.h>
#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <stdexcept>

#include "reference/execution/parallel.h"
#include "reference/product/accumulation.h"
#include "reference/product/narrow_steps.h"
#include "reference/product/strip.h"
#include "reference/product/values.h"
#include "reference/product/witness_sum.h"
#include "reference/rounding.h"

namespace guardbit::reference {
namespace {

using simd::kPanel;
using Layout = Strip::Layout;

constexpr int64_t kTileRows = 512;
constexpr int64_t kTileColumns = 22 * simd::kGroup;
constexpr int64_t kStripTerms = 256;
// How many elements of x are unpacked at a time, unless one panel of it has more.
constexpr int64_t kUnpacked = 1 << 21;

// A float32 sum of a strip's positive products falls short of the true one by less than this
// factor: it rounds each factor, each product and each addition.
constexpr double kShortfall = 1 + (kStripTerms + 4) * kUnitRoundoff;

// The unit that this contract's products may run on. Tensor cores take no full float32 operands.
std::optional<TensorCore> core_for(const Contract& contract) {
  if (!contract.tensor_core || contract.working != kFloat32) return contract.tensor_core;
  if (contract.tf32) return contract.tensor_core->with_tf32();
  if (contract.allows(kSplitTf32)) return contract.tensor_core->with_split_tf32();
  return std::nullopt;
}

// Whether the squares of the elements, and a strip's sums of their products, are normal in float32.
bool fits_float32(const simd::Sizes& a, const simd::Sizes& b) {
  return std::min({a.smallest, b.smallest, a.smallest * b.smallest}) >= 0x1p-62 &&
         std::max({a.largest, b.largest, a.largest * b.largest}) <= 0x1p59;
}

// f(value), plus `errors` if there are any.
template <typename Function>
Plane<double> plane_of(const Strip& strip, Function f, const Plane<double>& errors = {}) {
  Plane<double> plane(strip.value.size());
  std::ranges::transform(strip.value, plane.begin(), f);
  for (size_t i = 0; i < errors.size(); ++i) plane[i] += errors[i];
  return plane;
}

constexpr auto kSize = [](double x) { return std::abs(x); };
constexpr auto kSquare = [](double x) { return x * x; };

// The sums over k from which the elements of one tile of a·bᵀ follow.
struct Sums {
  simd::Extent extent;
  Plane<double> value;     // Σ ab
  Plane<double> mass;      // Σ |ab|
  Plane<double> squares;   // Σ (ab)²
  Plane<double> radius;    // What the operands' radii add to the mass. Empty if they have none.
  Plane<double> variance;  // What their variances add to the squares.
  bool narrowed = false;   // Whether float32 had a part in the mass.

  template <typename T>
  void add(Plane<double>& sums, const Plane<T>& a, const Plane<T>& b) const {
    sums.resize(round_up(extent.panel_lines, kPanel) * extent.lines);
    simd::add_products(a.data(), b.data(), extent, sums.data());
  }

  void add(const Strip& a, const Strip& b, bool may_narrow) {
    value.resize(extent.panel_lines * extent.lines);
    add_values(a.value.data(), b.value.data(), extent, value.data());
    if (may_narrow && fits_float32(a.sizes, b.sizes)) {
      narrowed = true;
      add(mass, a.size, b.size);
      add(squares, a.square, b.square);
    } else {
      add(mass, plane_of(a, kSize), plane_of(b, kSize));
      add(squares, plane_of(a, kSquare), plane_of(b, kSquare));
    }
    if (!a.radius.empty()) {
      add(radius, a.radius, plane_of(b, kSize, b.radius));
      add(variance, a.variance, plane_of(b, kSquare, b.variance));
    }
    if (!b.radius.empty()) {
      add(radius, plane_of(a, kSize), b.radius);
      add(variance, plane_of(a, kSquare), b.variance);
    }
  }
};

// Some rows of x times all of w, into the same rows of `out`.
class Pass {
 public:
  Pass(const Evaluator& evaluator, const Operand& x, Range rows, const Operand& w, Range columns,
       const Accumulator& accumulator, const MoreErrors& more_errors, Array& out)
      : evaluator_(evaluator),
        accumulator_(accumulator),
        more_errors_(more_errors),
        x_(x),
        w_(w),
        rows_(rows),
        columns_(columns),
        terms_(x.dim(-1)),
        narrow_(evaluator.contract(), terms_, /*of_products=*/true),
        out_(out) {}

  void track() const {
    std::vector<Strip> strips(divide_up(terms_, kStripTerms), Strip(Layout::kPanels));
    parallel_for(std::ssize(strips), 8 * rows_.count * terms_, [&](int64_t s) {
      strips[s].load(evaluator_, x_, rows_, part_of(terms_, kStripTerms, s));
    });
    std::vector<simd::Sizes> row_sizes(rows_.count);
    for (const Strip& strip : strips) include_lines(row_sizes, strip);
    // Eigen packs x anew for each tile, which for many rows costs more than leaving the cache.
    const int64_t step = kTileColumns * divide_up(rows_.count, kTileRows / 4);
    for_each_tile(step, 1 + rows_.count / 10, [&](Range columns) {
      if (!track_tile(strips, row_sizes, columns, /*may_narrow=*/true))
        track_tile(strips, row_sizes, columns, /*may_narrow=*/false);
    });
  }

  // As `track`, with every addition carried out.
  void witness() const {
    const Witness& witness = *evaluator_.witness();
    const bool on_core = witness.uses_tensor_core() && accumulator_.core;
    const bool in_float32 = !on_core && !accumulator_.is_integer && !narrow_.any();
    const WitnessSum sum(witness, terms_);
    Strip a(Layout::kPlain);
    a.load(evaluator_, x_, rows_, {0, terms_});
    const auto line = [&](Strip& strip, int64_t i) {
      return std::span(strip.value).subspan(i * terms_, terms_);
    };
    for (int64_t i = 0; in_float32 && i < rows_.count; ++i) sum.arrange(line(a, i));
    for_each_tile(kPanel, 1 + rows_.count * (in_float32 ? 1 : 16) / 3, [&](Range columns) {
      Strip b(in_float32 ? Layout::kPanels : Layout::kPlain);
      b.load(evaluator_, w_, {columns_.first + columns.first, columns.count}, {0, terms_});
      if (in_float32) sum.arrange(b.value, kPanel);
      std::array<float, kPanel> dots{};
      for (int64_t i = 0; i < rows_.count; ++i) {
        Tracked* const out = &out_.line(rows_.first + i)[columns.first];
        if (in_float32) simd::ordered_dots(sum.order, line(a, i), b.value.data(), dots);
        for (int64_t j = 0; j < columns.count; ++j) {
          out[j] = {in_float32      ? dots[j]
                    : narrow_.any() ? narrow_.dot(line(a, i), line(b, j), witness)
                                    : accumulator_.dot(line(a, i), line(b, j))};
        }
      }
    });
  }

 private:
  static void include_lines(std::vector<simd::Sizes>& sizes, const Strip& strip) {
    for (size_t i = 0; i < sizes.size(); ++i) include(sizes[i], strip.line_sizes[i]);
  }

  // `nanoseconds` is the rough cost of each element of w.
  void for_each_tile(int64_t step, int64_t nanoseconds,
                     const std::function<void(Range)>& task) const {
    parallel_for(divide_up(columns_.count, step), nanoseconds * columns_.count * terms_,
                 [&](int64_t tile) { task(part_of(columns_.count, step, tile)); });
  }

  // Returns false if float32 left it open whether some sum is exact.
  bool track_tile(const std::vector<Strip>& strips, const std::vector<simd::Sizes>& row_sizes,
                  Range columns, bool may_narrow) const {
    Sums sums{};
    Strip b(Layout::kPlain);
    std::vector<simd::Sizes> column_sizes(columns.count);
    for (int64_t s = 0; s < std::ssize(strips); ++s) {
      const Range terms = part_of(terms_, kStripTerms, s);
      b.load(evaluator_, w_, {columns_.first + columns.first, columns.count}, terms);
      include_lines(column_sizes, b);
      sums.extent = {rows_.count, b.padded_lines, terms.count};
      sums.add(strips[s], b, may_narrow);
    }

    const bool core = accumulator_.core.has_value();
    const Accumulation accumulation(terms_, accumulator_);
    // A tensor core aligns a subnormal operand's product as if it were the smallest normal's.
    const double smallest = accumulator_.operands.min_normal();
    const auto phantom = [&](const simd::Sizes& x, const simd::Sizes& y) {
      return core && x.smallest < smallest ? smallest * std::max(y.largest, smallest) : 0;
    };
    for (int64_t i = 0; i < rows_.count; ++i) {
      Tracked* const out = &out_.line(rows_.first + i)[columns.first];
      for (int64_t j = 0; j < columns.count; ++j) {
        const int64_t at = (i / kPanel * b.padded_lines + j) * kPanel + i % kPanel;
        Tracked total{sums.value[j * rows_.count + i]};
        if (!sums.radius.empty()) total = {total.value, sums.radius[at], sums.variance[at]};
        // Float32 adds multiples of a quantum exactly, until they reach 2^24 of it.
        const double quantum = row_sizes[i].quantum * column_sizes[j].quantum;
        const double exact_below = sums.narrowed ? quantum * 0x1p24 : kInfinity;
        if (sums.narrowed && quantum > 0 && sums.mass[at] == exact_below &&
            std::isfinite(total.value))
          return false;
        const double mass =
            sums.mass[at] * (sums.mass[at] < exact_below ? 1 : kShortfall) + total.radius;
        const double squares = sums.squares[at] + total.variance;
        const double extra =
            phantom(row_sizes[i], column_sizes[j]) + phantom(column_sizes[j], row_sizes[i]);
        total = accumulation.add_to(total, mass + 2 * extra, squares + extra * extra, quantum);
        out[j] = narrow_.add_to(total, mass, squares, quantum);
        if (!more_errors_) continue;
        more_errors_(out[j], {rows_.first + i, columns.first + j, mass, squares, row_sizes[i],
                              column_sizes[j]});
        out[j] = inlined::settled(out[j]);
      }
    }
    return true;
  }

  const Evaluator& evaluator_;
  const Accumulator& accumulator_;
  const MoreErrors& more_errors_;
  const Operand& x_;
  const Operand& w_;
  Range rows_;
  Range columns_;
  int64_t terms_;
  NarrowSteps narrow_;
  Array& out_;
};

}  // namespace

Accumulator default_accumulator(const Contract& contract) {
  return {.core = core_for(contract), .operands = contract.working, .run = contract.promote_every};
}

Array linear(Evaluator& evaluator, const Operand& x, const Operand& w) {
  return linear(evaluator, x, w, default_accumulator(evaluator.contract()));
}

Array linear(Evaluator& evaluator, const Operand& x, const Operand& w,
             const Accumulator& accumulator, const MoreErrors& more_errors) {
  const int64_t terms = x.dim(-1);
  if (terms != w.dim(-1)) {
    throw std::invalid_argument(
        fmt::format("cannot multiply rows of {} with rows of {}", terms, w.dim(-1)));
  }
  const int64_t columns = w.dim(-2);
  Shape shape = x.shape();
  shape.back() = columns;
  Array out(&evaluator, shape);
  if (out.size() == 0 || terms == 0) return out;

  // A witness carries out each rounding inside a sum in scalar code.
  const bool narrow = NarrowSteps(evaluator.contract(), terms, /*of_products=*/true).any();
  evaluator.work += out.size() * terms * (narrow ? 32 : 1) + 4 * w.size();
  const int64_t batches = w.lines() / columns;
  const int64_t rows = x.lines() / batches;
  const int64_t step = std::clamp(kUnpacked / terms / kPanel * kPanel, kPanel, kTileRows);
  const int64_t passes = divide_up(rows, step);
  // Threads share out either the passes or the tiles of each, whichever are more.
  const bool many_passes = batches * passes * kTileColumns > columns;
  parallel_for(batches * passes, many_passes ? out.size() * (terms / 10 + 10) : 0, [&](int64_t n) {
    const int64_t batch = n / passes;
    const Range part = part_of(rows, step, n % passes);
    const Pass pass(evaluator, x, {batch * rows + part.first, part.count}, w,
                    {batch * columns, columns}, accumulator, more_errors, out);
    evaluator.witness() ? pass.witness() : pass.track();
  });
  return out;
}

}  // namespace guardbit::reference
