#include "harness/search/size_chooser.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace guardbit::harness {
namespace {

constexpr int64_t kLargestDrawn = 1 << 18;
constexpr int64_t kSmall = 40;
constexpr int64_t kMeasuredSize = 96;
// What a case costs whatever its sizes. Tracing takes most of a traced op's.
constexpr double kWorkOfAnyCase = 3e5;
constexpr double kWorkOfTracing = 3e6;
// A case that costs n times the usual is taken with the probability 1 / n^kThrift. With 1, each
// order of magnitude would get the same time; the larger ones have more sizes to cover.
constexpr double kThrift = 0.75;
constexpr int kMostAttempts = 200;

}  // namespace

SizeChooser::SizeChooser(const Domain& domain, Choices& choices, Trials& trials, double most_work)
    : domain_(domain),
      choices_(choices),
      usual_work_(domain.templates[0].own_op ? kWorkOfTracing : kWorkOfAnyCase),
      most_work_(most_work) {
  for (const auto& [name, step] : domain.steps) names_.push_back(name);
  std::vector<std::pair<Sizes, double>> measured;
  for (const std::string& name : names_) {
    powers_[name] = 2;
    // The reference may refuse small sizes for the others.
    for (const Sizes& others : {all_of(2), domain.templates[0].sizes}) {
      const auto work_at = [&](int64_t size) {
        Case c = domain.templates[0];
        c.family = "normal";
        c.sizes = others;
        c.sizes[name] = fitted(name, size);
        return std::pair(c.sizes, static_cast<double>(trials.run(c).first.work));
      };
      const auto [smaller, less] = work_at(kMeasuredSize);
      const auto [larger, more] = work_at(2 * kMeasuredSize);
      if (less == 0 || more == 0) continue;
      powers_[name] = std::clamp<int>(std::ceil(std::log2(more / less) - 0.15), 1, 3);
      measured.emplace_back(larger, more);
      break;
    }
  }
  work_of_one_ = measured.empty() ? usual_work_ / product(domain.templates[0].sizes) : INFINITY;
  for (const auto& [sizes, work] : measured)
    work_of_one_ = std::min(work_of_one_, work / product(sizes));
  usual_work_ = std::max(usual_work_, cost(all_of(4)));
  most_work_ = std::max(most_work_, 4 * usual_work_);
}

int64_t SizeChooser::fitted(const std::string& name, int64_t size) const {
  const int64_t step = domain_.steps.at(name);
  return domain_.supports.nearest(name, (std::max<int64_t>(size, 1) + step - 1) / step * step);
}

void SizeChooser::add_candidate(double number) {
  if (number > 2 && number <= kLargestDrawn && number == std::floor(number) &&
      std::ranges::count(candidates_, number) == 0)
    candidates_.push_back(static_cast<int64_t>(number));
}

Sizes SizeChooser::any() {
  for (int attempt = 0; attempt < kMostAttempts && !names_.empty(); ++attempt) {
    Sizes sizes = domain_.templates[0].sizes;
    const int64_t others = choices_.chance(0.7) ? 4 : kSmall;
    const bool all_are_free = choices_.chance(0.15);
    for (const std::string& name : names_)
      sizes[name] = all_are_free ? one_size() : choices_.between(1, others);
    const int64_t first = sizes[choices_.one_of(names_)] = one_size();
    if (choices_.chance(0.6))
      sizes[choices_.one_of(names_)] = choices_.chance(0.15) ? first : one_size();
    // Many kernels have a path for whole tiles.
    const int64_t tile = choices_.chance(0.12) ? int64_t{1} << choices_.between(2, 7) : 1;
    for (const std::string& name : names_)
      sizes[name] = fitted(name, (sizes[name] + tile - 1) / tile * tile);
    if (is_taken(sizes)) return sizes;
  }
  return all_of(2);
}

std::optional<std::string> SizeChooser::change_one(Sizes& sizes) {
  for (int attempt = 0; attempt < kMostAttempts / 10 && !names_.empty(); ++attempt) {
    Sizes changed = sizes;
    const std::string& name = choices_.one_of(names_);
    changed[name] = fitted(name, one_size());
    if (changed == sizes || !is_taken(changed)) continue;
    sizes = changed;
    return name;
  }
  return std::nullopt;
}

double SizeChooser::product(const Sizes& sizes) const {
  double all = 1;
  for (const auto& [name, power] : powers_)
    all *= std::pow(std::max<int64_t>(sizes.at(name), 2), power);
  return all;
}

bool SizeChooser::is_taken(const Sizes& sizes) {
  const double work = cost(sizes);
  return work <= most_work_ && choices_.chance(std::pow(usual_work_ / work, kThrift));
}

Sizes SizeChooser::all_of(int64_t size) const {
  Sizes sizes = domain_.templates[0].sizes;
  for (const std::string& name : names_) sizes[name] = fitted(name, size);
  return sizes;
}

int64_t SizeChooser::one_size() {
  if (!candidates_.empty() && choices_.chance(0.3)) {
    int64_t size = choices_.one_of(candidates_);
    // As a remainder, or a count of tiles.
    if (choices_.chance(0.3)) size = size * choices_.between(1, 3) + choices_.one_of(candidates_);
    return size + choices_.between(-1, 1);
  }
  const double kind = choices_.uniform();
  if (kind < 0.15) return choices_.between(1, kSmall);
  const int64_t size = choices_.spread(kSmall / 2, kLargestDrawn);
  if (kind < 0.35) return std::bit_ceil<uint64_t>(size) + choices_.between(-2, 2);
  const int64_t tile = kind < 0.45 ? int64_t{1} << choices_.between(3, 7) : 1;
  return (size + tile - 1) / tile * tile;
}

}  // namespace guardbit::harness
