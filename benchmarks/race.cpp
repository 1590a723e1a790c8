#include "benchmarks/race.h"

#include <ATen/Parallel.h>
#include <benchmark/benchmark.h>

#include <fmt/format.h>
#include <chrono>

#include "benchmarks/contender.h"
#include "harness/cases/inputs.h"
#include "harness/probes/torch/kernel.h"

namespace guardbit::bench {
namespace {

using Clock = std::chrono::steady_clock;
using Field = std::vector<Contender>;  // The kernel, then its peers.

constexpr double kLapSeconds = 0.2;
constexpr double kGoodSpread = 0.03;
// Longer calls give too few samples, and where the cores lie hardly matters to them.
constexpr double kLongestSteadyRound = 0.05;
// It tells the same op from another, and no more: a peer may quantise in its own way.
constexpr double kGrossDifference = 0.25;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

bool roughly_equal(const Results& ours, const Results& theirs) {
  return std::ranges::equal(ours, theirs, [](const at::Tensor& a, const at::Tensor& b) {
    const auto norm = [](const at::Tensor& x) { return x.square().sum().sqrt().item<double>(); };
    const at::Tensor wide = b.to(at::kFloat);
    return a.sizes() == b.sizes() &&
           norm(a.to(at::kFloat).sub(wide)) <= kGrossDifference * norm(wide);
  });
}

// Our statistics need the rounds one by one, which Google Benchmark's reports have added up.
struct Silence : benchmark::BenchmarkReporter {
  bool ReportContext(const Context&) override { return true; }
  void ReportRuns(const std::vector<Run>&) override {}
};

// One run of Google Benchmark. An iteration is a round, in which each contender has a turn.
void run_lap(std::span<Contender> field, double seconds, void (Contender::*turn)()) {
  const auto rounds = [&](benchmark::State& state) {
    while (state.KeepRunning()) {
      for (Contender& contender : field) (contender.*turn)();
    }
  };
  benchmark::ClearRegisteredBenchmarks();
  benchmark::RegisterBenchmark("lap", rounds)->UseRealTime()->MinTime(seconds);
  Silence silence;
  benchmark::RunSpecifiedBenchmarks(&silence, "lap");
}

// A change is never settled early: it has to outlast whatever else the machine is doing.
bool is_settled(const Field& field, const Record* baseline) {
  const Ratio ratio = ratio_of(field[0].samples(), field[1].samples());
  if (baseline == nullptr || !baseline->ratio.spread)
    return ratio.spread && *ratio.spread <= kGoodSpread;
  const Slowdown change = slowdown(baseline->ratio, ratio);
  return verdict_on(change) == Verdict::kSame ||
         (baseline->ratio.steady && ratio.spread && !is_past_limit(change));
}

void run_laps(Field& field, const RaceRules& rules) {
  const Clock::time_point start = Clock::now();
  const auto is_over = [&] {
    const double seconds = seconds_since(start);
    if (field[0].samples().size() < kFewestPairs) return false;
    return seconds >= rules.most_seconds ||
           (seconds >= rules.least_seconds && is_settled(field, rules.baseline));
  };
  while (!is_over())
    run_lap(field, std::min(kLapSeconds, rules.most_seconds), &Contender::take_turn);
}

// Within a parallel region, ATen, MKL and oneDNN all keep to the calling thread. Setting the number
// of threads would leave MKL in another state for good.
void run_steady_laps(Field& field, double seconds, const std::function<bool()>& is_over) {
  at::parallel_for(0, at::get_num_threads(), 1, [&](int64_t begin, int64_t) {
    const Clock::time_point start = Clock::now();
    while (begin == 0 && seconds_since(start) < seconds && !is_over())
      run_lap(std::span(field).first(2), std::min(kLapSeconds, seconds),
              &Contender::take_steady_turn);
  });
}

// Only the gate uses these times.
std::optional<SteadyTimes> steady_times(Field& field, const RaceRules& rules,
                                        const Machine& machine) {
  const auto times = [&](size_t stretches) {
    return best_times(field[0].steady_samples(), field[1].steady_samples(), stretches);
  };
  if (rules.baseline != nullptr && rules.baseline->ratio.steady) {
    const SteadyTimes& before = *rules.baseline->ratio.steady;
    run_steady_laps(field, rules.most_seconds, [&] {
      const std::optional<SteadyTimes> now = times(1);
      return now && is_cleared(before, *now);
    });
    return times(1);
  }
  const double round = typical_seconds(field[0].samples()) + typical_seconds(field[1].samples());
  if (!rules.makes_baseline || !machine.device().torch_device().is_cpu() ||
      round * at::get_num_threads() > kLongestSteadyRound)
    return std::nullopt;
  run_steady_laps(field, rules.most_seconds / 2, [] { return false; });
  // What the kernel often does, so that a later run can expect to do it once.
  return times(3);
}

Timing timing_of(const Field& field, double flops, harness::DType dtype, Machine& machine) {
  const Contender& kernel = field[0];
  Timing timing{.seconds = typical_seconds(kernel.samples()),
                .peak_bytes = kernel.peak_bytes(),
                .rounds = std::ssize(kernel.samples())};
  for (const Contender& peer : std::span(field).subspan(1)) {
    timing.peers.push_back({peer.name(), typical_seconds(peer.samples()),
                            ratio_of(kernel.samples(), peer.samples()), peer.peak_bytes()});
  }
  if (const std::optional<double> bandwidth = machine.bandwidth())
    timing.share_of_bandwidth = kernel.bytes_moved() / timing.seconds / *bandwidth;
  if (const std::optional<double> rate = flops > 0 ? machine.peak_rate(dtype) : std::nullopt)
    timing.share_of_peak_rate = flops / timing.seconds / *rate;
  return timing;
}

void refuse(Outcome& outcome, Status status, const std::string& check, const std::string& why) {
  outcome.status = status;
  outcome.findings.push_back({check, why});
}

}  // namespace

void race(const harness::Case& c, Machine& machine, const RaceRules& rules, Outcome& outcome) {
  const harness::Op& op = harness::find_op(c.op);
  const Benchmark benchmark = find_benchmark(c.op);
  const harness::Tf32Scope precision(c.contract.tf32);
  harness::Inputs inputs = make_inputs(c, harness::kDefaultSeed);
  benchmark.make_typical(inputs, c.sizes);
  const double touched = benchmark.share_touched(inputs, c.sizes);

  Field field;
  try {
    field.emplace_back(dispatched(c.op, c.kernel, c.options), op, inputs, touched, machine);
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const std::exception& error) {
    return refuse(outcome, Status::kWrong, "crash",
                  "the call threw an exception: " + harness::message_of(error));
  }
  const Results results = field[0].take_results();
  if (field[0].fits_in_cache()) outcome.notes.emplace_back("the inputs stay in the cache");

  bool contradicted = false;
  for (const Implementation& implementation : benchmark.peers) {
    try {
      Contender peer(implementation, op, inputs, touched, machine);
      if (roughly_equal(results, peer.take_results())) {
        field.push_back(std::move(peer));
      } else {
        contradicted = true;
        outcome.notes.push_back(implementation.name + " is left out: its results are others");
      }
    } catch (const std::exception& error) {
      outcome.notes.push_back(
          fmt::format("{} is left out: {:.200}", implementation.name, harness::message_of(error)));
    }
  }
  if (field.size() == 1 && contradicted && !rules.verified_in_full)
    return refuse(outcome, Status::kWrong, "peers", "at the full size, no peer has these results");
  if (field.size() == 1) return refuse(outcome, Status::kError, "usage", "no peer can run this");

  run_laps(field, rules);
  outcome.timing =
      timing_of(field, benchmark.flops(c.sizes), harness::parse_dtype(c.dtype), machine);
  outcome.timing->peers[0].ratio.steady = steady_times(field, rules, machine);
}

}  // namespace guardbit::bench
