#include <algorithm>

#include "harness/search/scalars.h"
#include "harness/search/search.h"
#include "harness/search/size_chooser.h"

namespace guardbit::harness {
namespace {

constexpr size_t kRounds = 3;
constexpr int kIndicesInARound = 2;
constexpr int64_t kLongHistory = 2 * kManyCalls;

}  // namespace

SearchOutcome sweep(const Domain& domain, const SearchLimits& limits, const Invoker& invoke) {
  Trials trials(domain, limits, invoke);
  Choices choices(limits.seed, "sweep");
  const auto usual = [&] {
    Case c = choices.one_of(domain.templates);
    c.family = "normal";
    return c;
  };
  for (size_t round = 0; round < kRounds; ++round) {
    for (const Scalar& scalar : domain.scalars) {
      const std::vector<Json> values = swept_values(scalar);
      if (round >= values.size()) continue;
      Case c = usual();
      c.draw->scalars[scalar.name] = values[round];
      trials.run(c);
    }
    for (int n = 0; domain.has_indices && n < kIndicesInARound; ++n) {
      Case c = usual();
      c.draw->indices = choices.seed();
      trials.run(c);
    }
    if (round > 0) continue;
    Case repeated = usual();
    repeated.calls = kLongHistory;
    trials.run(repeated);
  }
  if (domain.steps.empty()) return trials.finish();

  SizeChooser sizes(domain, choices, trials, limits.work.value() / 4.0);
  while (!trials.is_over()) {
    Case c = usual();
    c.sizes = sizes.any();
    if (domain.has_indices && choices.chance(0.5)) c.draw->indices = choices.seed();
    trials.run(c);
  }
  return trials.finish();
}

}  // namespace guardbit::harness
