// How far a figure may move before it counts as changed.
#pragma once

namespace guardbit::harness {

struct ScoreMargin {
  double factor;
  double slack;

  /// A score counts as worse past this.
  constexpr double limit(double before) const { return before * factor + slack; }
};
inline constexpr ScoreMargin kSameMachine{1.05, 0.02};
/// Another machine may add in another order, and float32 sums score from 0.05 to 0.7 by order
/// alone.
inline constexpr ScoreMargin kOtherMachine{1.25, 0.75};

/// A known failure on another machine: its score, and the count of its wrong elements.
inline constexpr ScoreMargin kKnownFailureScore{2, 1};
inline constexpr ScoreMargin kKnownFailureCount{1.25, 8};

inline constexpr double kPeakMargin = 0.01;

}  // namespace guardbit::harness
