#include "benchmarks/statistics.h"

#include <catch2/catch_test_macros.hpp>

#include <cmath>
#include <map>

#include "reference/random.h"

namespace guardbit::bench {
namespace {

// A made-up machine, on which the peer takes twice as long as the unchanged kernel.
struct Conditions {
  int rounds = 200;
  double jitter = 0.03;  // Of each sample.
  double swell = 0;      // Of the whole machine's speed, slowly.
  double spikes = 0;     // The share of samples that take ten times as long, unnoticed.
};

Ratio simulated(const Conditions& machine, double kernel_seconds, uint64_t seed) {
  const reference::Random random(seed);
  std::vector<Sample> kernel;
  std::vector<Sample> peer;
  for (int i = 0; i < machine.rounds; ++i) {
    const auto sample = [&](double seconds, int counter) {
      const double spike = random.fork("spike").uniform(counter) < machine.spikes ? 10 : 1;
      return Sample{seconds * spike *
                    std::exp(machine.swell * std::sin(seed + i / 32.0) +
                             machine.jitter * random.normal(counter))};
    };
    kernel.push_back(sample(kernel_seconds, 2 * i));
    peer.push_back(sample(2, 2 * i + 1));
  }
  return ratio_of(kernel, peer);
}

constexpr int kRuns = 100;

std::map<Verdict, int> verdicts(const Conditions& machine, double kernel_seconds) {
  std::map<Verdict, int> counts;
  for (int run = 0; run < kRuns; ++run) {
    ++counts[verdict_on(
        slowdown(simulated(machine, 1, 2 * run), simulated(machine, kernel_seconds, 2 * run + 1)))];
  }
  return counts;
}

TEST_CASE("a change of 25% is told from none, through drift and spikes") {
  for (const Conditions& machine : {Conditions{}, Conditions{.swell = 0.7, .spikes = 0.15}}) {
    auto unchanged = verdicts(machine, 1);
    CHECK(unchanged[Verdict::kSame] + unchanged[Verdict::kTooNoisy] == kRuns);
    CHECK(unchanged[Verdict::kSame] > 0.9 * kRuns);
    CHECK(verdicts(machine, 1.25)[Verdict::kSlower] == kRuns);
    CHECK(verdicts(machine, 0.75)[Verdict::kFaster] == kRuns);
  }
}

TEST_CASE("by the ratio alone, a slowdown within 10% never fails") {
  CHECK(verdicts({.jitter = 0}, 1.07)[Verdict::kSame] == kRuns);
  CHECK(verdicts({.jitter = 0}, 1.10)[Verdict::kTooNoisy] == kRuns);
  CHECK(verdicts({.jitter = 0}, 1.13)[Verdict::kSlower] == kRuns);
}

TEST_CASE("noise is called noise, and more rounds see through it") {
  auto few = verdicts({.rounds = 10, .jitter = 0.3}, 1);
  CHECK(few[Verdict::kSlower] == 0);
  CHECK(few[Verdict::kTooNoisy] > kRuns / 2);
  CHECK(verdicts({.rounds = 4000, .jitter = 0.3}, 1.25)[Verdict::kSlower] > 0.9 * kRuns);
}

TEST_CASE("a spell in which only the kernel is slow does not fail it") {
  std::vector<Sample> kernel(1000, {1});
  std::fill_n(kernel.begin(), 700, Sample{1.5});
  const Ratio ratio = ratio_of(kernel, std::vector<Sample>(1000, {2}));
  CHECK(verdict_on(slowdown({2, 0.015}, ratio)) == Verdict::kTooNoisy);
}

TEST_CASE("a steady load that slows only the kernel, and not evenly, does not fail it") {
  std::vector<Sample> kernel(1000);
  for (size_t i = 0; i < kernel.size(); ++i) kernel[i] = {1.15 + 0.04 * (i % 10)};
  const Ratio ratio = ratio_of(kernel, std::vector<Sample>(1000, {2}));
  CHECK(verdict_on(slowdown({2, 0.015}, ratio)) == Verdict::kTooNoisy);
}

TEST_CASE("cores that have moved apart or together explain a moderate change, and no more") {
  const auto timed = [](double seconds, double handover) {
    return ratio_of(std::vector<Sample>(100, {.seconds = seconds, .handover = handover}),
                    std::vector<Sample>(100, {2}));
  };
  const Ratio near = timed(1, 15e-9);
  const Ratio far = timed(1.5, 60e-9);
  CHECK(verdict_on(slowdown(near, far)) == Verdict::kTooNoisy);
  CHECK(verdict_on(slowdown(far, near)) == Verdict::kTooNoisy);
  CHECK(verdict_on(slowdown(near, timed(2, 60e-9))) == Verdict::kSlower);
  CHECK(verdict_on(slowdown(near, timed(1.25, 20e-9))) == Verdict::kSlower);
  CHECK(verdict_on(slowdown(timed(1, 0), far)) == Verdict::kSlower);
}

TEST_CASE("steady times tell 10% from none, though the cores have moved") {
  const Ratio before{2, 0.015, 2, 15e-9, SteadyTimes{1, 2}};
  const auto verdict = [&](SteadyTimes steady, double ratio = 1.5) {
    return verdict_on(before, {ratio, 0.015, 2, 60e-9, steady});
  };
  CHECK(verdict({1.04, 2}) == Verdict::kSame);
  CHECK(verdict({1.06, 2}) == Verdict::kTooNoisy);
  CHECK(verdict({1.10, 2}) == Verdict::kSlower);
  CHECK(verdict({0.8, 2}) == Verdict::kFaster);
  // A slower clock, and a peer that was lucky.
  CHECK(verdict({1.10, 2.2}) == Verdict::kSame);
  CHECK(verdict({1, 1.8}) == Verdict::kSame);
  // A neighbour on the core throughout, and a much faster machine.
  CHECK(verdict({1.7, 3}) == Verdict::kTooNoisy);
  CHECK(verdict({1, 1.5}) == Verdict::kTooNoisy);
  CHECK(!is_cleared(*before.steady, {1.10, 3}));
  // A best time that took luck.
  CHECK(verdict_on(SteadyTimes{1, 2, 0.05}, {1.10, 2}) == Verdict::kTooNoisy);
  // A loss that only several threads show.
  CHECK(verdict({1, 2}, 1) == Verdict::kSlower);
  CHECK(verdict({1, 2}, 1.2) == Verdict::kTooNoisy);
}

TEST_CASE("a baseline's steady time is no single lucky sample") {
  std::vector<Sample> kernel(90, {1});
  kernel[5] = {0.8};
  const std::vector<Sample> peer(90, {2});
  CHECK(best_times(kernel, peer, 3).value_or(SteadyTimes()).seconds == 1);
  CHECK(best_times(kernel, peer, 1).value_or(SteadyTimes()).seconds == 0.8);
  std::fill_n(kernel.begin(), 70, Sample{.seconds = 1, .disturbed = true});
  CHECK(!best_times(kernel, peer, 1));
}

TEST_CASE("disturbed samples are no evidence") {
  std::vector<Sample> kernel(100, {.seconds = 5, .disturbed = true});
  const std::vector<Sample> peer(100, {2});
  std::fill_n(kernel.begin(), kFewestPairs - 1, Sample{1});
  CHECK(!ratio_of(kernel, peer).spread);
  CHECK(verdict_on(slowdown({200, 0.015}, ratio_of(kernel, peer))) == Verdict::kTooNoisy);

  kernel.back() = {1};
  CHECK(typical_seconds(kernel) == 1);
  CHECK(verdict_on(slowdown({2, 0.015}, ratio_of(kernel, peer))) == Verdict::kSame);
}

}  // namespace
}  // namespace guardbit::bench
