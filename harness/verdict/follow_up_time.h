// One limit on all that follows a run's failures: causes, shrinking and looser contracts.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>

namespace guardbit::harness {

inline constexpr double kDefaultShrinkSeconds = 30;
/// At other sizes a backend compiles other shaders.
inline constexpr double kGgmlShrinkSeconds = 180;

/// Causes come first and may take half. Shrinking leaves the last quarter to the search for a
/// looser contract. Several workers may share one.
class FollowUpTime {
 public:
  /// 0 turns shrinking off, and leaves the other two the default time.
  explicit FollowUpTime(double seconds)
      : shrinks_(seconds > 0), total_(shrinks_ ? seconds : kDefaultShrinkSeconds) {}

  double for_causes() const { return std::min(total_ / 2 - on_causes_, left() - total_ / 4); }
  double for_shrinking() const { return shrinks_ ? left() - total_ / 4 : 0; }
  double left() const { return total_ - on_causes_ - on_the_rest_; }

  /// As much time again.
  std::shared_ptr<FollowUpTime> renewed() const {
    return std::make_shared<FollowUpTime>(shrinks_ ? total_ : 0);
  }

  void spend_on_causes(double seconds) { on_causes_ += seconds; }
  void spend(double seconds) { on_the_rest_ += seconds; }

 private:
  bool shrinks_;
  double total_;
  std::atomic<double> on_causes_ = 0;
  std::atomic<double> on_the_rest_ = 0;
};

}  // namespace guardbit::harness
