#include "harness/run/repro/history.h"

#include <fmt/format.h>
#include <algorithm>

#include "harness/cases/inputs.h"

namespace guardbit::harness {
namespace {

constexpr size_t kMostLatest = 32;
// A bundle holds the inputs of such a case in a few megabytes.
constexpr int64_t kCheapWork = 50'000'000;
constexpr int64_t kMostReplayedCalls = 1'000'000;

bool fails(Case c, const Invoker& invoke, bool in_a_fresh_process) {
  c.extras = {.fresh_process = in_a_fresh_process};
  return invoke(c).status == Status::kWrong;
}

}  // namespace

void History::add(const Case& c, const Result& result) {
  if (result.status == Status::kError || result.status == Status::kSkipped) return;
  calls_ += c.calls;
  if (is_unacceptable(result.status) || result.behaviour.fails || result.hints.work > kCheapWork)
    return;
  if (!first_) first_ = c;
  latest_.push_back(c);
  if (latest_.size() > kMostLatest) latest_.pop_front();
}

std::optional<Failure> History::replayed(const Case& c, const Failure& failure, uint64_t seed,
                                         const Invoker& invoke, bool can_restart) const {
  if (!first_ || failure.result.hints.work > kCheapWork) return std::nullopt;
  // A fault that comes and goes, or one that has spread to a case that passed, hangs on state.
  const bool is_steady = fails(c, invoke, false) && !fails(*first_, invoke, false);
  if (can_restart && (c.draw || !is_steady) ? fails(failure.c, invoke, true) : is_steady)
    return std::nullopt;

  const auto after = [&](const std::vector<Case>& cases, int64_t calls) {
    Failure with = failure;
    auto inputs = std::make_shared<Inputs>(*failure.c.given);
    for (const Case& each : cases) {
      Inputs& call = inputs->earlier.emplace_back(make_inputs(each, seed));
      call.earlier.clear();
    }
    with.c.given = inputs;
    with.c.calls = std::min(calls, kMostReplayedCalls);
    with.result.notes.push_back(
        fmt::format("it hangs on earlier calls: its bundle makes {}, and then this one {} times",
                    counted(std::ssize(cases), "other call"), with.c.calls));
    return with;
  };
  const std::vector ends{*first_, latest_.back()};
  const std::vector<Failure> histories{after({ends[0]}, c.calls), after({ends[1]}, c.calls),
                                       after({latest_.begin(), latest_.end()}, c.calls),
                                       after(ends, calls_)};
  const auto found = std::ranges::find_if(
      histories, [&](const Failure& each) { return can_restart && fails(each.c, invoke, true); });
  return found != histories.end() ? *found : histories.back();
}

Case after_usual_call(const Case& c, const Invoker& invoke, bool can_restart) {
  if (!c.draw || (c.draw->scalars.empty() && !c.draw->indices)) return c;
  Case after = c;
  after.draw->follows_usual_call = !can_restart || !fails(c, invoke, true);
  return after;
}

}  // namespace guardbit::harness
