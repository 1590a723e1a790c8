// The calls that a kernel has had, for a failure that needs some of them to show again.
#pragma once

#include <deque>
#include <map>
#include <optional>

#include "harness/run/repro/failure.h"
#include "harness/verdict/judge.h"

namespace guardbit::harness {

class History {
 public:
  void add(const Case& c, const Result& result);

  /// If the failure of the latest case comes of what the kernel kept from earlier calls: that
  /// failure, with calls that bring it back. Only a worker `can_restart` and so prove that they do.
  std::optional<Failure> replayed(const Case& c, const Failure& failure, uint64_t seed,
                                  const Invoker& invoke, bool can_restart) const;

 private:
  std::optional<Case> first_;  // The first cheap one that passed.
  std::deque<Case> latest_;    // Cheap ones, before the failure.
  int64_t calls_ = 0;
};

/// The case after a call with its usual scalars and indices, unless it fails without one in a fresh
/// process.
Case after_usual_call(const Case& c, const Invoker& invoke, bool can_restart);

}  // namespace guardbit::harness
