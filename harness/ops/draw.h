// What a search chose for one case, besides its sizes and its family of values.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "harness/base/json.h"
#include "harness/base/names.h"

namespace guardbit::harness {

struct Draw {
  /// It is a search's, which goes beyond what the user declared. Otherwise it is a sweep's.
  bool infers = false;
  Json scalars = Json::object();
  std::optional<uint64_t> indices = std::nullopt;  ///< The seed of other integer tensors.
  std::optional<uint64_t> layouts = std::nullopt;  ///< The seed of a layout for each argument.
  bool any_sign = false;                           ///< An example with no negative value gets some.
  int exponent = 0;                                ///< The data is multiplied by this power of two.
  /// Unless 0, values have only so many significant bits, and so many are a narrow format's ties.
  int bits = 0;
  Names emptied = {};  ///< Logarithms whose first position or line is -inf.
  /// A call with the usual scalars and indices comes first, for a kernel that keeps those.
  bool follows_usual_call = false;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Draw, infers, scalars, indices, layouts, any_sign,
                                                exponent, bits, emptied, follows_usual_call)

}  // namespace guardbit::harness
