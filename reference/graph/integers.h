// Integer arithmetic as hardware does it, and the bits of floating-point numbers.
#pragma once

#include <cstdint>
#include <string_view>

#include "reference/array.h"
#include "reference/format.h"

namespace guardbit::reference {

/// Results wrap around into [lowest, lowest + 2^bits).
struct IntegerType {
  int64_t bits;
  int64_t lowest;
};

/// `op` is "add", "mul", "floor_div", "trunc_div", "shift_left", "shift_right", "and", "or" or
/// "xor". The operands broadcast. Where one is not exact, the result's radius spans the outcomes.
Array integer_op(std::string_view op, IntegerType type, const Array& a, const Array& b);

/// The unsigned code of each element, once it is rounded to a format of at most 32 bits.
Array to_bits(const Format& format, const Array& x);
Array from_bits(const Format& format, Array codes);

}  // namespace guardbit::reference
