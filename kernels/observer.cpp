#include "kernels/observer.h"

#include <atomic>
#include <iostream>
#include <mutex>

namespace guardbit {
namespace {

std::mutex observer_mutex;
// Atomic so that a kernel nobody listens to takes no lock.
std::atomic<Observer*> current_observer = nullptr;

Observer* replace_observer(Observer* observer) {
  const std::lock_guard lock(observer_mutex);
  return current_observer.exchange(observer);
}

}  // namespace

ObserverScope::ObserverScope(Observer& observer) : previous_(replace_observer(&observer)) {}

ObserverScope::~ObserverScope() { replace_observer(previous_); }

void announce_notice(std::string_view message) {
  const std::lock_guard lock(observer_mutex);
  if (Observer* observer = current_observer) {
    observer->on_notice(message);
  } else {
    std::cerr << "guardbit: " << message << '\n';
  }
}

void announce_path(std::string_view path) {
  if (current_observer == nullptr) return;
  const std::lock_guard lock(observer_mutex);
  if (Observer* observer = current_observer) observer->on_path(path);
}

}  // namespace guardbit
