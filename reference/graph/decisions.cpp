#include "reference/graph/decisions.h"

#include <fmt/format.h>
#include <algorithm>
#include <functional>
#include <numbers>
#include <stdexcept>

#include "reference/evaluator.h"

namespace guardbit::reference {
namespace {

// After two layers a radius would leave every decision open. Sound kernels have shown 25 standard
// deviations, on sums of one constant.
constexpr double kDeviations = 32;
// A place for which more elements contend than this may be taken by any.
constexpr int64_t kMostContenders = 64;
// The share of its radius that sets an element apart. It must outlast the roundings that follow.
constexpr double kTrace = 0x1p-20;

bool are_copies(const Tracked& x, const Tracked& y) {
  return x.value == y.value && x.radius == y.radius && x.variance == y.variance && !is_undecided(x);
}

// An element for which a kernel may have taken another.
Tracked contested(Tracked x) {
  x.radius *= 1 + kTrace;
  return x;
}

// How far rounding could move an element.
double reach(const Tracked& x) { return std::min(x.radius, kDeviations * std::sqrt(x.variance)); }

Tracked truth(bool value, bool decided) {
  return {value ? 1.0 : 0.0, decided ? 0.0 : 1.0, decided ? 0 : kInfinity};
}

template <typename Combine>
Array zip(const Array& a, const Array& b, Combine combine) {
  const Shape shape = broadcast_shape(a.shape, b.shape);
  Array out = expand(a, shape);
  out.evaluator->work += 8 * out.size();
  std::ranges::transform(out.data, expand(b, shape).data, out.data.begin(), combine);
  return out;
}

template <typename Relation>
Array compare(const Array& a, const Array& b, Relation holds) {
  return zip(a, b, [&](const Tracked& x, const Tracked& y) {
    const double slack = are_copies(x, y) ? 0 : reach(x) + reach(y);
    return truth(holds(x.value, y.value), slack == 0 || !(std::abs(x.value - y.value) <= slack));
  });
}

// The element that the reference takes, where a kernel may take the other.
Tracked either(const Tracked& taken, const Tracked& other) {
  const double gap = taken.value == other.value ? 0 : std::abs(taken.value - other.value);
  if (!std::isfinite(gap)) return unknown(taken);
  // A ReLU turns where its two sides meet, so that the choice costs no more than the error did.
  const bool seamless = gap <= 2 * (reach(taken) + reach(other));
  return contested({taken.value, std::max(taken.radius, gap + other.radius),
                    seamless ? std::max(taken.variance, other.variance) + gap * gap : kInfinity});
}

// The `count` largest of these, largest first.
std::vector<double> top(std::vector<double> values, int64_t count) {
  std::ranges::partial_sort(values, values.begin() + count, std::greater());
  values.resize(count);
  return values;
}

// One line's first places, and the elements that could take each.
class Ranking {
 public:
  Ranking(std::span<const Tracked> line, int64_t count) : line_(line) {
    if (count < 1 || count > std::ssize(line))
      throw std::invalid_argument(fmt::format("cannot take {} of {} elements", count, line.size()));
    lowest_ = ends(count, [](const Tracked& x) { return -reach(x); });
    highest_ = ends(count, reach);
    for (int64_t k = 0; k < std::ssize(line); ++k) {
      if (rank(k) + reach(line[k]) < lowest_.back()) continue;
      order_.push_back(k);
      widest_ = std::max(widest_, reach(line[k]));
    }
    std::ranges::stable_sort(order_, std::greater(), [&](int64_t k) { return rank(k); });
  }

  // The reference's own comes first. With too many to list, there are more than kMostContenders.
  Indices contenders(int64_t place) const {
    Indices found{order_[place]};
    for (const int64_t step : {-1, 1}) {
      for (int64_t p = place + step; p >= 0 && p < std::ssize(order_); p += step) {
        const int64_t k = order_[p];
        const auto apart = [&](double distance) {
          return rank(k) + distance < lowest_[place] || rank(k) - distance > highest_[place];
        };
        if (apart(widest_) || std::ssize(found) > kMostContenders) break;
        if (!apart(reach(line_[k]))) found.push_back(k);
      }
    }
    return found;
  }

  // Whether these are equal in every kernel.
  bool are_tied(const Indices& elements) const {
    const bool listed = std::ssize(elements) <= kMostContenders;
    const auto is_fixed = [&](int64_t k) { return reach(line_[k]) == 0; };
    return listed ? std::ranges::all_of(elements, is_fixed) : widest_ == 0;
  }

  // The values at the first places, when each element is moved by shift(element).
  template <typename Shift>
  std::vector<double> ends(int64_t count, Shift shift) const {
    std::vector<double> moved(line_.size());
    for (int64_t k = 0; k < std::ssize(line_); ++k) moved[k] = rank(k) + shift(line_[k]);
    return top(std::move(moved), count);
  }

 private:
  double rank(int64_t k) const { return std::isnan(line_[k].value) ? kInfinity : line_[k].value; }

  std::span<const Tracked> line_;
  std::vector<double> lowest_;
  std::vector<double> highest_;
  Indices order_;  // The elements that could take any of the places.
  double widest_ = 0;
};

Array places_for(const Array& x, int64_t count) {
  x.evaluator->work += 30 * x.size();
  Shape shape = x.shape;
  shape.back() = count;
  return {x.evaluator, shape};
}

}  // namespace

Tracked unknown(const Tracked& x) {
  return {std::isfinite(x.value) ? x.value : 0, kInfinity, kInfinity};
}

void set_apart(Array& x) {
  for (int64_t i = 0; i < x.size(); ++i)
    x.data[i].radius *= 1 + kTrace * std::fmod(static_cast<double>(i) * std::numbers::phi, 1.0);
}

Array less(const Array& a, const Array& b) { return compare(a, b, std::less()); }
Array less_equal(const Array& a, const Array& b) { return compare(a, b, std::less_equal()); }
Array equal(const Array& a, const Array& b) { return compare(a, b, std::equal_to()); }

Array is_nan(Array x) {
  for (Tracked& element : x.data) element = truth(std::isnan(element.value), true);
  return x;
}

Array any(const Array& truths) {
  Array out = places_for(truths, 1);
  for (int64_t i = 0; i < out.size(); ++i) {
    const std::span<const Tracked> line = truths.line(i);
    const auto holds = [](const Tracked& x) { return x.value != 0; };
    const auto is_open = [](const Tracked& x) { return x.radius > 0; };
    const bool surely =
        std::ranges::any_of(line, [&](const Tracked& x) { return holds(x) && !is_open(x); });
    out.data[i] =
        truth(std::ranges::any_of(line, holds), surely || std::ranges::none_of(line, is_open));
  }
  return out;
}

Array may_differ(const Array& x, const Array& traced) {
  return zip(x, traced, [](const Tracked& a, const Tracked& b) {
    const bool same = a.value == b.value || (std::isnan(a.value) && std::isnan(b.value));
    return truth(!same || reach(a) > 0, true);
  });
}

Array unknown_if(const Array& x, const Array& condition) {
  if (x.evaluator->witness()) return x;
  return zip(x, condition, [&](const Tracked& element, const Tracked& holds) {
    x.evaluator->met_undefined |= holds.value != 0;
    return holds.value != 0 ? unknown(element) : element;
  });
}

Array where(const Array& condition, const Array& a, const Array& b) {
  const Shape shape = broadcast_shape(condition.shape, broadcast_shape(a.shape, b.shape));
  const Array if_true = expand(a, shape);
  const Array if_false = expand(b, shape);
  Array out = expand(condition, shape);
  out.evaluator->work += 8 * out.size();
  for (int64_t i = 0; i < out.size(); ++i) {
    const bool holds = out.data[i].value != 0;
    const Tracked& taken = (holds ? if_true : if_false).data[i];
    out.data[i] =
        out.data[i].radius == 0 ? taken : either(taken, (holds ? if_false : if_true).data[i]);
  }
  return out;
}

Array maximum(const Array& a, const Array& b) {
  return zip(a, b, [](Tracked high, Tracked low) {
    if (std::isnan(low.value) || low.value > high.value) std::swap(high, low);
    if (!std::isfinite(high.value)) return high;
    const double gap = high.value - low.value;
    if (gap >= reach(high) + reach(low) || are_copies(high, low)) return high;
    return contested({high.value, std::max(high.radius, low.radius - gap),
                      std::max(high.variance, low.variance)});
  });
}

Array to_whole(Array x, double (*step)(double)) {
  for (Tracked& element : x.data) {
    // As the quotient in a remainder, for which vector libraries promise no result.
    if (std::isfinite(element.value) && std::abs(element.value) > kFloat32.max()) {
      x.evaluator->met_undefined = true;
      element = unknown(element);
      continue;
    }
    const double value = step(element.value);
    const auto moves_by = [&](double distance) {
      return std::max(step(element.value + distance) - value,
                      value - step(element.value - distance));
    };
    const double variance = moves_by(reach(element)) > 0 ? element.variance + 1 : 0;
    element = settle({value, moves_by(element.radius), variance});
  }
  return x;
}

Array must_round(const Format& format, const Array& x) {
  Array y = round_to(format, x);
  for (int64_t i = 0; i < y.size(); ++i) {
    const Tracked& before = x.data[i];
    if (before.radius == 0 || y.data[i].radius == 0) continue;
    const double distance = reach(before);
    const double step = format.ulp(std::abs(before.value) + distance);
    const bool may_turn =
        format.round(before.value - distance) != format.round(before.value + distance);
    y.data[i].variance = may_turn ? before.variance + step * step : 0;
  }
  return y;
}

Array largest(const Array& x, int64_t count) {
  Array out = places_for(x, count);
  for (int64_t i = 0; i < x.lines(); ++i) {
    const std::span<const Tracked> line = x.line(i);
    const Ranking ranking(line, count);
    const std::vector<double> low = ranking.ends(count, [](const Tracked& e) { return -e.radius; });
    const std::vector<double> high = ranking.ends(count, [](const Tracked& e) { return e.radius; });
    for (int64_t place = 0; place < count; ++place) {
      const Indices contenders = ranking.contenders(place);
      Tracked& y = out.line(i)[place] = line[contenders[0]];
      if (contenders.size() == 1) continue;
      y.radius = std::max({y.radius, high[place] - y.value, y.value - low[place]});
      for (const int64_t k : contenders) y.variance = std::max(y.variance, line[k].variance);
      y = settle(contested(y));
    }
  }
  return out;
}

Array positions_of_largest(const Array& x, int64_t count, bool stable) {
  Array out = places_for(x, count);
  out.distinct = true;
  for (int64_t i = 0; i < x.lines(); ++i) {
    const Ranking ranking(x.line(i), count);
    for (int64_t place = 0; place < count; ++place) {
      Indices contenders = ranking.contenders(place);
      if (x.evaluator->witness() || (stable && ranking.are_tied(contenders))) contenders.resize(1);
      if (std::ssize(contenders) <= kMostContenders) {
        choose(out, i * count + place, std::move(contenders));
      } else {
        out.line(i)[place] = {1.0 * contenders[0], 1.0 * x.dim(-1), kInfinity};
      }
    }
  }
  return out;
}

Array is_largest(const Array& x) {
  Array out = places_for(x, x.dim(-1));
  for (int64_t i = 0; i < x.lines(); ++i) {
    const std::span<const Tracked> line = x.line(i);
    const Ranking ranking(line, 1);
    const Indices contenders = ranking.contenders(0);
    const bool decided = contenders.size() == 1 || ranking.are_tied(contenders);
    const Tracked& first = line[contenders[0]];
    for (int64_t k = 0; k < x.dim(-1); ++k) {
      const bool out_of_reach = first.value - line[k].value > reach(first) + reach(line[k]);
      out.line(i)[k] = truth(line[k].value == first.value, decided || out_of_reach);
    }
  }
  return out;
}

}  // namespace guardbit::reference
