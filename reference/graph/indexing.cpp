#include "reference/graph/indexing.h"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <map>
#include <stdexcept>
#include <utility>

#include "reference/evaluator.h"
#include "reference/graph/decisions.h"
#include "reference/sums.h"

namespace guardbit::reference {
namespace {

double largest_size(const Tracked& x) { return std::abs(x.value) + x.radius; }

// Where in x each of [A, M, B] positions points.
class Targets {
 public:
  Targets(const Array& x, const Array& positions) : positions_(positions), whole_(x.shape) {
    const auto fits = [&](int axis) {
      return positions.dim(axis) == 1 || positions.dim(axis) == x.dim(axis);
    };
    if (x.shape.size() != 3 || positions.shape.size() != 3 || !fits(0) || !fits(2))
      throw std::invalid_argument("the positions do not fit the array that they index");
    shape = {x.dim(0), positions.dim(1), x.dim(2)};
    x.evaluator->work += 10 * element_count(shape);
  }

  Shape shape;

  bool is_decided(int64_t i) const { return position(i).radius == 0; }

  int64_t operator[](int64_t i) const {
    const double at = position(i).value;
    if (std::isnan(at) || at < -whole_[1] || at >= whole_[1])
      throw std::out_of_range(fmt::format("index {} is outside [0, {})", at, whole_[1]));
    return line_start(i) + (std::llround(at) + whole_[1]) % whole_[1] * whole_[2];
  }

  // By the start of each line of x: how much may go anywhere in it, its position being undecided.
  std::map<int64_t, double> strays(const Array& source) const {
    std::map<int64_t, double> totals;
    for (int64_t i = 0; i < source.size(); ++i) {
      if (!is_decided(i)) totals[line_start(i)] += largest_size(source.data[i]);
    }
    return totals;
  }

  // Makes those lines undecided. `own(k)` is how much of element k may itself be lost or kept.
  template <typename Own>
  void blur(Array& x, const Array& source, Own own) const {
    for (const auto& [start, total] : strays(source)) {
      for (int64_t k = start; k < start + whole_[1] * whole_[2]; k += whole_[2]) {
        Tracked& element = x.data[k];
        const double radius = element.radius + total + own(k);
        if (!std::isfinite(element.value + radius)) {
          element = unknown(element);
        } else if (radius > 0) {
          element = with_rounding({element.value, radius, kInfinity}, kFloat32);
        }
      }
    }
  }

  void require_source(const Array& source) const {
    if (source.shape != shape) throw std::invalid_argument("the values do not fit their positions");
  }

 private:
  int64_t line_start(int64_t i) const {
    return i / (shape[1] * shape[2]) * whole_[1] * whole_[2] + i % shape[2];
  }

  const Tracked& position(int64_t i) const {
    const Shape& own = positions_.shape;
    const int64_t a = i / (shape[1] * shape[2]) % own[0];
    return positions_.data[(a * own[1] + i / shape[2] % shape[1]) * own[2] + i % own[2]];
  }

  const Array& positions_;
  Shape whole_;
};

}  // namespace

Array gather(const Array& x, const Array& positions) {
  const Targets targets(x, positions);
  Array out(x.evaluator, targets.shape);
  for (int64_t i = 0; i < out.size(); ++i)
    out.data[i] = targets.is_decided(i) ? x.data[targets[i]] : unknown(x.data[targets[i]]);
  return out;
}

Array scatter(Array x, const Array& positions, const Array& source) {
  const Targets targets(x, positions);
  targets.require_source(source);
  std::vector<bool> written(x.size());
  std::vector<double> replaced(x.size());  // The largest that each element has been.
  for (int64_t i = 0; i < source.size(); ++i) {
    const int64_t at = targets[i];
    const Tracked& value = source.data[i];
    const bool contested =
        written[at] && (x.data[at].value != value.value || is_undecided(x.data[at]));
    replaced[at] = std::max(replaced[at], largest_size(x.data[at]));
    x.data[at] = contested && !x.evaluator->witness() ? unknown(value) : value;
    written[at] = true;
  }
  targets.blur(x, source, [&](int64_t k) { return replaced[k] + std::abs(x.data[k].value); });
  return x;
}

Array scatter_add(Array x, const Array& positions, const Array& source) {
  const Targets targets(x, positions);
  targets.require_source(source);
  std::vector<std::pair<int64_t, int64_t>> moves(source.size());  // To where, and from where.
  for (int64_t i = 0; i < source.size(); ++i) moves[i] = {targets[i], i};
  std::ranges::sort(moves);
  Array terms(x.evaluator, {0});
  for (auto move = moves.begin(); move != moves.end();) {
    const int64_t at = move->first;
    terms.data = {x.data[at]};
    for (; move != moves.end() && move->first == at; ++move)
      terms.data.push_back(source.data[move->second]);
    terms.shape = {terms.size()};
    x.data[at] = sum(terms).data[0];
  }
  x.evaluator->work += 100 * source.size();
  targets.blur(x, source, [](int64_t) { return 0.0; });
  return x;
}

}  // namespace guardbit::reference
