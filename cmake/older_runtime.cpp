// Python loads torch, and with it the system's libstdc++, before our libraries. That may be older
// than the compiler's, so each library carries its own copy of the few functions that only
// GCC 13 and later have. GCC 11's runtime is then enough.
#include <cxxabi.h>

#include <charconv>
#include <exception>

#pragma GCC visibility push(hidden)

// NOLINTNEXTLINE(bugprone-reserved-identifier): the name is the ABI's.
extern "C" [[noreturn]] void __cxa_call_terminate(void* exception) noexcept {
  if (exception != nullptr) abi::__cxa_begin_catch(exception);
  std::terminate();
}

#if defined(__x86_64__)
// std::format names these for a type that is never formatted here.
using Result = std::to_chars_result;
using Style = std::chars_format;
Result shortest(char*, char*, __float128) asm("_ZSt8to_charsPcS_DF128_");
Result styled(char*, char*, __float128, Style) asm("_ZSt8to_charsPcS_DF128_St12chars_format");
Result precise(char*, char*, __float128, Style,
               int) asm("_ZSt8to_charsPcS_DF128_St12chars_formati");

Result shortest(char* first, char* last, __float128 x) {
  return std::to_chars(first, last, static_cast<long double>(x));
}
Result styled(char* first, char* last, __float128 x, Style style) {
  return std::to_chars(first, last, static_cast<long double>(x), style);
}
Result precise(char* first, char* last, __float128 x, Style style, int precision) {
  return std::to_chars(first, last, static_cast<long double>(x), style, precision);
}
#endif

#pragma GCC visibility pop
