// Stopping a reference that is under way: on Ctrl-C, at a time limit, or for lack of memory.
#pragma once

#include <chrono>
#include <new>
#include <optional>
#include <string>
#include <utility>

namespace guardbit::reference {

// These two are no std::exception, so that they pass the handlers for bad inputs and for crashes.
struct Interrupted {};
struct OutOfTime {};

/// Memory that was not asked for, because the system would grant it and then kill the process.
class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(std::string message) : message_(std::move(message)) {}
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

/// While it is set, stop_if_due throws Interrupted on every thread. A signal handler may call this.
void set_interrupted(bool interrupted);

/// While it lives, stop_if_due throws OutOfTime on this thread once the time is up. Limits nest.
class TimeLimit {
 public:
  using Deadline = std::chrono::steady_clock::time_point;

  /// Nothing sets no limit.
  explicit TimeLimit(std::optional<double> seconds);
  explicit TimeLimit(Deadline deadline);
  ~TimeLimit();
  TimeLimit(const TimeLimit&) = delete;
  TimeLimit& operator=(const TimeLimit&) = delete;

  static Deadline in_force();

 private:
  Deadline outer_;
};

/// Long loops call this once for each line or task.
void stop_if_due();

}  // namespace guardbit::reference
