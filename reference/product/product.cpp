// Matrix products, tile by tile. Only a tile of either operand is ever unpacked.
#include <fmt/format.h>
#include <algorithm>
#include <array>
#include <cmath>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <utility>

#include "reference/execution/parallel.h"
#include "reference/product/accumulation.h"
#include "reference/product/bracket.h"
#include "reference/product/narrow_steps.h"
#include "reference/product/strip.h"
#include "reference/product/tile_sums.h"
#include "reference/product/witness_sum.h"
#include "reference/rounding.h"

namespace guardbit::reference {
namespace {

using simd::kPanel;
using Layout = Strip::Layout;

constexpr int64_t kTileRows = 512;
constexpr int64_t kTileColumns = 22 * simd::kGroup;
// How many elements of x are unpacked at a time, unless one panel of it has more.
constexpr int64_t kUnpacked = 1 << 21;
// With fewer terms in a sum, or in all, there is too little to gain from bracketing the errors.
constexpr int64_t kFewestBracketedTerms = 512;
constexpr int64_t kLeastBracketedWork = 1 << 26;
// Taken one at a time, an element's sums cost this many times as much as in a whole tile.
constexpr int64_t kCostOfOpenElement = 16;

// The unit that this contract's products may run on. Tensor cores take no full float32 operands.
std::optional<TensorCore> core_for(const Contract& contract) {
  if (!contract.tensor_core || contract.working != kFloat32) return contract.tensor_core;
  if (contract.tf32) return contract.tensor_core->with_tf32();
  if (contract.allows(kSplitTf32)) return contract.tensor_core->with_split_tf32();
  return std::nullopt;
}

// Some rows of x times all of w, into the same rows of `out`.
class Pass {
 public:
  Pass(Evaluator& evaluator, const Operand& x, Range rows, const Operand& w, Range columns,
       const Accumulator& accumulator, const MoreErrors& more_errors, Array& out)
      : evaluator_(evaluator),
        accumulator_(accumulator),
        more_errors_(more_errors),
        x_(x),
        w_(w),
        rows_(rows),
        columns_(columns),
        terms_(x.dim(-1)),
        accumulation_(terms_, accumulator),
        narrow_(evaluator.contract(), terms_, /*of_products=*/true),
        out_(out) {}

  void track() {
    const bool brackets = evaluator_.may_understate && !narrow_.any() && !more_errors_ &&
                          evaluator_.contract().working.precision < kFloat32.precision &&
                          terms_ >= kFewestBracketedTerms &&
                          out_.size() * terms_ >= kLeastBracketedWork;
    strips_.assign(divide_up(terms_, kStripTerms), Strip(Layout::kPanels));
    parallel_for(std::ssize(strips_), 8 * rows_.count * terms_, [&](int64_t s) {
      strips_[s].load(evaluator_, x_, rows_, part_of(terms_, kStripTerms, s));
      if (!brackets) strips_[s].narrow();
    });
    row_sizes_.resize(rows_.count);
    for (const Strip& strip : strips_) include_lines(row_sizes_, strip);
    // Eigen packs x anew for each tile, which for many rows costs more than leaving the cache.
    const int64_t step = kTileColumns * divide_up(rows_.count, kTileRows / 4);
    std::once_flag narrowing;
    for_each_tile(step, 1 + rows_.count / 10, [&](Range columns) {
      Tile tile{columns};
      if (brackets) {
        add_strips(tile, Errors::kNone);
        if (bracket(tile)) return;
        std::call_once(narrowing, [&] { std::ranges::for_each(strips_, &Strip::narrow); });
      }
      add_strips(tile, Errors::kInFloat32);
      if (finish(tile)) return;
      add_strips(tile, Errors::kInFloat64);
      finish(tile);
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
  struct Tile {
    Range columns;
    TileSums sums = {};
    std::vector<simd::Sizes> column_sizes = {};
    bool has_exact_operands = true;
  };
  enum class Errors { kNone, kInFloat32, kInFloat64 };

  static void include_lines(std::vector<simd::Sizes>& sizes, const Strip& strip) {
    for (size_t i = 0; i < sizes.size(); ++i) include(sizes[i], strip.line_sizes[i]);
  }

  // `nanoseconds` is the rough cost of each element of w.
  void for_each_tile(int64_t step, int64_t nanoseconds,
                     const std::function<void(Range)>& task) const {
    parallel_for(divide_up(columns_.count, step), nanoseconds * columns_.count * terms_,
                 [&](int64_t tile) { task(part_of(columns_.count, step, tile)); });
  }

  // Sums the errors anew, and the values if that has not been done.
  void add_strips(Tile& tile, Errors errors) const {
    const bool lacks_values = tile.sums.value.empty();
    tile.sums.clear_errors();
    tile.column_sizes.assign(tile.columns.count, {});
    Strip b(Layout::kPlain);
    for (int64_t s = 0; s < std::ssize(strips_); ++s) {
      const Range terms = part_of(terms_, kStripTerms, s);
      b.load(evaluator_, w_, {columns_.first + tile.columns.first, tile.columns.count}, terms);
      include_lines(tile.column_sizes, b);
      tile.has_exact_operands &= strips_[s].radius.empty() && b.radius.empty();
      tile.sums.extent = {rows_.count, b.padded_lines, terms.count};
      if (lacks_values) tile.sums.add_values(strips_[s], b);
      if (errors == Errors::kInFloat32) b.narrow();
      if (errors != Errors::kNone)
        tile.sums.add_errors(strips_[s], b, errors == Errors::kInFloat32);
    }
  }

  // Adds to `total` the cost of summing the terms of two lines with these sizes.
  [[gnu::always_inline]] Tracked accumulated(Tracked total, simd::TermSums sums,
                                             const simd::Sizes& a, const simd::Sizes& b) const {
    // A tensor core aligns a subnormal operand's product as if it were the smallest normal's.
    const double smallest = accumulator_.operands.min_normal();
    const auto phantom = [&](const simd::Sizes& x, const simd::Sizes& y) {
      return accumulator_.core && x.smallest < smallest ? smallest * std::max(y.largest, smallest)
                                                        : 0;
    };
    const double extra = phantom(a, b) + phantom(b, a);
    return accumulation_.add_to(total, sums.mass + 2 * extra, sums.squares + extra * extra,
                                a.quantum * b.quantum);
  }

  // Gives each element the least error that it can have, or its own where that could matter.
  // Returns false if it could matter in too many.
  bool bracket(const Tile& tile) const {
    if (!tile.has_exact_operands) return false;
    const Format& format = evaluator_.contract().working;
    const double root_of_terms = std::sqrt(terms_);
    std::vector<double> norms(tile.columns.count);
    std::ranges::transform(tile.column_sizes, norms.begin(), fourth_norm);
    std::vector<std::pair<int64_t, int64_t>> open;
    bool any_far_from_zero = false;
    for (int64_t i = 0; i < rows_.count; ++i) {
      Tracked* const out = &out_.line(rows_.first + i)[tile.columns.first];
      const double norm = fourth_norm(row_sizes_[i]);
      for (int64_t j = 0; j < tile.columns.count; ++j) {
        const double value = tile.sums.value_at(i, j);
        const Tracked most = accumulated({value}, most_sums(norm, norms[j], root_of_terms),
                                         row_sizes_[i], tile.column_sizes[j]);
        out[j] = accumulated({value}, least_sums(value), row_sizes_[i], tile.column_sizes[j]);
        any_far_from_zero = any_far_from_zero || is_far_from_zero(most, format);
        if (!stands_for(out[j], most, format)) open.emplace_back(i, j);
      }
      if (kCostOfOpenElement * std::ssize(open) > rows_.count * tile.columns.count) return false;
    }
    if (!any_far_from_zero) return false;
    sum_open_elements(tile, open);
    evaluator_.has_understated = true;
    return true;
  }

  void sum_open_elements(const Tile& tile,
                         std::span<const std::pair<int64_t, int64_t>> open) const {
    std::vector<double> a(terms_);
    std::vector<double> b(terms_);
    int64_t row_in_a = -1;
    for (const auto& [i, j] : open) {
      if (std::exchange(row_in_a, i) != i) x_.read(rows_.first + i, 0, a);
      w_.read(columns_.first + tile.columns.first + j, 0, b);
      simd::TermSums sums = simd::sum_terms(a, b);
      sums.squares /= kShortfall;  // They must not pass a whole tile's, which are in float32.
      Tracked& out = out_.line(rows_.first + i)[tile.columns.first + j];
      out = accumulated({out.value}, sums, row_sizes_[i], tile.column_sizes[j]);
    }
  }

  // Returns false if float32 left it open whether some sum is exact.
  bool finish(const Tile& tile) const {
    const TileSums& sums = tile.sums;
    for (int64_t i = 0; i < rows_.count; ++i) {
      Tracked* const out = &out_.line(rows_.first + i)[tile.columns.first];
      for (int64_t j = 0; j < tile.columns.count; ++j) {
        const int64_t at = sums.place(i, j);
        const simd::Sizes& column_sizes = tile.column_sizes[j];
        Tracked total{sums.value_at(i, j)};
        if (!sums.radius.empty()) total = {total.value, sums.radius[at], sums.variance[at]};
        // Float32 adds multiples of a quantum exactly, until they reach 2^24 of it.
        const double quantum = row_sizes_[i].quantum * column_sizes.quantum;
        const double exact_below = sums.narrowed ? quantum * 0x1p24 : kInfinity;
        if (sums.narrowed && quantum > 0 && sums.mass[at] == exact_below &&
            std::isfinite(total.value))
          return false;
        const double mass =
            sums.mass[at] * (sums.mass[at] < exact_below ? 1 : kShortfall) + total.radius;
        const double squares = sums.squares[at] + total.variance;
        total = accumulated(total, {mass, squares}, row_sizes_[i], column_sizes);
        out[j] = narrow_.add_to(total, mass, squares, quantum);
        if (!more_errors_) continue;
        more_errors_(out[j], {rows_.first + i, tile.columns.first + j, mass, squares, row_sizes_[i],
                              column_sizes});
        out[j] = inlined::settled(out[j]);
      }
    }
    return true;
  }

  Evaluator& evaluator_;
  const Accumulator& accumulator_;
  const MoreErrors& more_errors_;
  const Operand& x_;
  const Operand& w_;
  Range rows_;
  Range columns_;
  int64_t terms_;
  Accumulation accumulation_;
  NarrowSteps narrow_;
  Array& out_;
  std::vector<Strip> strips_;  // Of x.
  std::vector<simd::Sizes> row_sizes_;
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
    Pass pass(evaluator, x, {batch * rows + part.first, part.count}, w, {batch * columns, columns},
              accumulator, more_errors, out);
    evaluator.witness() ? pass.witness() : pass.track();
  });
  return out;
}

}  // namespace guardbit::reference
