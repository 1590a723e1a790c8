#include "harness/search/size_chooser.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace guardbit::harness {
namespace {

constexpr int64_t kLargestDrawn = 1 << 18;
constexpr int64_t kSmall = 40;
constexpr int64_t kFirstMeasured = 24;
constexpr double kWorkOfAnyCase = 3e5;
// A case that costs n times the usual is taken with the probability 1 / n^kThrift. With 1, each
// order of magnitude would get the same time; the larger ones have more sizes to cover.
constexpr double kThrift = 0.75;
constexpr int kMostAttempts = 200;

}  // namespace

SizeChooser::SizeChooser(const Domain& domain, Choices& choices, Trials& trials, double most_work)
    : domain_(domain), choices_(choices), usual_work_(kWorkOfAnyCase), most_work_(most_work) {
  for (const auto& [name, step] : domain.steps) names_.push_back(name);
  for (const std::string& name : names_) {
    // The reference may refuse small sizes for the others.
    std::optional<Growth> growth = measure(name, all_of(2), trials);
    if (!growth) growth = measure(name, domain.templates[0].sizes, trials);
    growth_[name] = growth.value_or(Growth());
  }
  for (const auto& [name, growth] : growth_) {
    if (growth.factor == 0) continue;
    const double alone = growth.factor * std::pow(growth.sizes.at(name), growth.power);
    work_of_one_ = std::min(work_of_one_, alone / product(growth.sizes));
  }
  if (std::isinf(work_of_one_)) work_of_one_ = usual_work_ / product(domain.templates[0].sizes);
  usual_work_ = std::max(usual_work_, cost(all_of(4)));
  most_work_ = std::max(most_work_, 4 * usual_work_);
}

// From three sizes, each twice the last, so that what every case costs drops out.
std::optional<SizeChooser::Growth> SizeChooser::measure(const std::string& name, Sizes others,
                                                        Trials& trials) {
  Case c = domain_.templates[0];
  c.family = "normal";
  c.sizes = std::move(others);
  std::array<double, 3> sizes{};
  std::array<double, 3> work{};
  for (size_t n = 0; n < work.size(); ++n) {
    sizes[n] = c.sizes[name] = fitted(name, fitted(name, kFirstMeasured) << n);
    work[n] = trials.run(c).first.work;
    if (work[n] == 0) return std::nullopt;
  }
  usual_work_ = std::max(usual_work_, 2 * work[0] - work[1]);
  if (work[1] <= work[0] || work[2] <= work[1] || sizes[1] == sizes[2])
    return Growth{0, 1, c.sizes};
  const double doublings = std::log2((work[2] - work[1]) / (work[1] - work[0]));
  const int power = std::clamp<int>(std::ceil(doublings - 0.02), 1, 2);
  return Growth{(work[2] - work[1]) / (std::pow(sizes[2], power) - std::pow(sizes[1], power)),
                power, c.sizes};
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
  for (const auto& [name, growth] : growth_)
    all *= std::pow(std::max<int64_t>(sizes.at(name), 2), growth.power);
  return all;
}

double SizeChooser::cost(const Sizes& sizes) const {
  double most = work_of_one_ * product(sizes);
  for (const auto& [name, growth] : growth_)
    most = std::max(most, growth.factor * std::pow(sizes.at(name), growth.power));
  return most;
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
