#include "harness/probes/listener.h"

#include <mutex>
#include <sstream>

namespace guardbit::harness {
namespace {

constexpr size_t kMostPrinted = 1 << 20;

std::mutex listener_mutex;
CallListener* current_listener = nullptr;
thread_local CallRecord* current_record = nullptr;

void set_current(CallListener* listener, CallRecord* record) {
  const std::lock_guard lock(listener_mutex);
  current_listener = listener;
  current_record = record;
}

}  // namespace

CallListener::CallListener(CallRecord& record, bool takes_printed) : record_(record) {
  if (takes_printed) standard_error_.emplace();
  set_current(this, &record);
}

CallListener::~CallListener() { set_current(nullptr, nullptr); }

void CallListener::finish() {
  set_current(nullptr, nullptr);
  if (!standard_error_) return;
  std::istringstream lines(printed_ + "\n" + standard_error_->text());
  for (std::string line; std::getline(lines, line);) {
    if (line.find_first_not_of(" \t\r") != std::string::npos) record_.printed.push_back(line);
  }
}

bool record_warning(const std::string& message) {
  const std::lock_guard lock(listener_mutex);
  if (current_listener == nullptr) return false;
  CallRecord& record = current_listener->record_;
  if (message.find(kSyncWarning) != std::string::npos) {
    ++record.syncs;
  } else {
    record.warnings.push_back(message);
  }
  return true;
}

bool record_printed(const std::string& text) {
  const std::lock_guard lock(listener_mutex);
  if (current_listener == nullptr || !current_listener->standard_error_) return false;
  if (current_listener->printed_.size() < kMostPrinted) current_listener->printed_ += text;
  return true;
}

CallRecord* record_of_path() {
  return current_record != nullptr && current_record->ops ? current_record : nullptr;
}

}  // namespace guardbit::harness
