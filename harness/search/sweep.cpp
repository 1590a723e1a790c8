#include <algorithm>

#include "harness/search/scalars.h"
#include "harness/search/search.h"
#include "harness/search/size_chooser.h"

namespace guardbit::harness {
namespace {

constexpr size_t kRounds = 3;
constexpr int kIndicesInARound = 2;

// A case for each scalar that has a value left for this round.
std::vector<Case> with_each_scalar(const Domain& domain, const Case& usual, size_t round) {
  std::vector<Case> cases;
  for (const Scalar& scalar : domain.scalars) {
    if (const std::vector<Json> values = swept_values(scalar); round < values.size())
      cases.emplace_back(usual).draw->scalars[scalar.name] = values[round];
  }
  return cases;
}

// One case varies all scalars and indices, whatever the limits. Only if the kernel or the reference
// will not have that does each get a case of its own.
void vary_everything_once(const Domain& domain, const Case& usual, Choices& choices,
                          Trials& trials) {
  std::vector<Case> apart = with_each_scalar(domain, usual, 0);
  Case together = usual;
  for (const Case& c : apart) together.draw->scalars.update(c.draw->scalars);
  if (domain.has_indices)
    together.draw->indices = apart.emplace_back(usual).draw->indices = choices.seed();
  if (apart.empty() || trials.run_regardless(together) || apart.size() == 1) return;
  for (const Case& c : apart) trials.run_regardless(c);
}

}  // namespace

SearchOutcome sweep(const Domain& domain, const SearchLimits& limits, const Invoker& invoke) {
  Trials trials(domain, limits, invoke);
  Choices choices(limits.seed, "sweep");
  const auto usual = [&] {
    Case c = choices.one_of(domain.templates);
    c.family = "normal";
    return c;
  };
  vary_everything_once(domain, usual(), choices, trials);
  Case repeated = usual();
  repeated.calls = 2 * kManyCalls;
  if (limits.affords_many_calls) trials.run_regardless(repeated);

  for (size_t round = 1; round <= kRounds; ++round) {
    for (int n = 0; domain.has_indices && n < kIndicesInARound; ++n) {
      Case c = usual();
      c.draw->indices = choices.seed();
      trials.run(c);
    }
    for (const Case& c : with_each_scalar(domain, usual(), round)) trials.run(c);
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
