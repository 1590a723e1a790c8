// Python loads torch, and with it the system's libstdc++, before our libraries. That may be older
// than the compiler's, so each library carries its own copy of what only GCC 13 and later
// have. GCC 11's runtime is then enough.
#include <cxxabi.h>

#include <exception>
#include <ios>
#include <string>

#if _GLIBCXX_RELEASE >= 13
template void std::string::_M_replace_cold(char*, size_t, const char*, size_t, size_t);

// Older runtimes leave it to the program to set up std::cout.
const std::ios_base::Init kStreams;
[[gnu::visibility("hidden")]] void streams_are_set_up() asm("_ZSt21ios_base_library_initv");
void streams_are_set_up() {}
#endif

#pragma GCC visibility push(hidden)

// NOLINTNEXTLINE(bugprone-reserved-identifier): the name is the ABI's.
extern "C" [[noreturn]] void __cxa_call_terminate(void* exception) noexcept {
  if (exception != nullptr) abi::__cxa_begin_catch(exception);
  std::terminate();
}

#pragma GCC visibility pop
