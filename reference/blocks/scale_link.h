// Where a quantiser may choose between scales, its codes must be those of the scale that it chose.
#pragma once

#include <functional>
#include <span>

#include "reference/blocks/quantize.h"

namespace guardbit::reference {

/// Ties a quantiser's codes to its scales, while both stay as it gave them.
struct ScaleLink {
  int64_t source;  ///< The same for the results of one quantiser.
  Quantizer how;
  bool is_bytes;                          ///< Whether this result is bytes, or numbers.
  std::optional<Array> x = std::nullopt;  ///< Only the codes have it.

  bool has_scales_for(const ScaleLink& codes) const;
};

/// The codes, as bytes or as elements. They get a link if some block has a choice of scale.
Array linked_codes(const Quantizer& how, const Array& x, bool as_bytes, int64_t source);
Array linked_scales(const Quantizer& how, const Array& x, bool as_bytes, int64_t source);

/// The positions of a kernel's codes that do not go with its own scales. Inline ones are among the
/// codes.
Indices codes_of_other_scales(const ScaleLink& of_codes, std::span<const double> codes,
                              const ScaleLink& of_scales, std::vector<double> scales);

}  // namespace guardbit::reference
