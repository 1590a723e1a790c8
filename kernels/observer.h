// How a kernel tells whoever is listening what it did.
#pragma once

#include <string_view>

namespace guardbit {

/// Is told by kernels on every thread, one call at a time.
class Observer {
 public:
  virtual ~Observer() = default;
  /// Something worth knowing that is not a problem.
  virtual void on_notice(std::string_view message) = 0;
  /// The implementation that a call chose, such as "fused".
  virtual void on_path(std::string_view path) = 0;
};

/// Makes `observer` the process's observer until the scope ends.
class ObserverScope {
 public:
  explicit ObserverScope(Observer& observer);
  ~ObserverScope();
  ObserverScope(const ObserverScope&) = delete;
  ObserverScope& operator=(const ObserverScope&) = delete;

 private:
  Observer* previous_;
};

/// Passes a notice to the observer, or prints it on standard error if there is none.
void announce_notice(std::string_view message);

/// Tells the observer, if there is one, which implementation is running.
void announce_path(std::string_view path);

}  // namespace guardbit
