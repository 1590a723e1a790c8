// The readers of files need no LibTorch, so they throw std::invalid_argument.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace guardbit {

template <typename... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  throw std::invalid_argument(text.str());
}

/// The message's parts are evaluated only if the condition fails.
#define GUARDBIT_REQUIRE(condition, ...) ((condition) ? void() : refuse(__VA_ARGS__))

/// What an exception says, without the stack trace that PyTorch's have.
inline std::string without_stack_trace(const std::exception& error) {
  const std::string text = error.what();
  return text.substr(0, text.find("\nException raised from "));
}

/// Returns `work()`. Any error from it becomes one that starts with `context`.
template <class Work>
auto with_context(const std::string& context, Work work) {
  try {
    return work();
  } catch (const std::exception& error) {
    refuse(context, ": ", without_stack_trace(error));
  }
}

}  // namespace guardbit
