// Python loads torch, and with it the system's libstdc++, before our libraries. That may be older
// than the compiler's, so each library carries its own copy of the one function that only
// GCC 13 and later have. GCC 11's runtime is then enough.
#include <cxxabi.h>

#include <exception>

#pragma GCC visibility push(hidden)

// NOLINTNEXTLINE(bugprone-reserved-identifier): the name is the ABI's.
extern "C" [[noreturn]] void __cxa_call_terminate(void* exception) noexcept {
  if (exception != nullptr) abi::__cxa_begin_catch(exception);
  std::terminate();
}

#pragma GCC visibility pop
