// A quantiser, with all that a sound one may give where a value nearly ties.
#pragma once

#include <vector>

#include "reference/blocks/block_layout.h"

namespace guardbit::reference {

/// The reference's own result, and the ends of a sound kernel's.
struct Outcomes {
  double value = 0;
  double low = value;
  double high = value;
};

/// x[..., N, K] in a format. Each matrix is quantised by itself.
struct Quantized {
  BlockLayout layout;
  Shape stack;                       ///< The leading axes.
  std::vector<Outcomes> elements;    ///< Less the zero point, and in the order of x.
  std::vector<Outcomes> scales;      ///< In the order of storage, or by block if they are inline.
  std::vector<Outcomes> decoded;     ///< Only on request.
  bool has_choice_of_scale = false;  ///< Whether some block's codes depend on such a choice.
};

/// What quantize() is asked.
struct Quantizer {
  BlockFormat format;
  Format working;  ///< That of x.
  /// As it is stored: none, one, or one for each matrix.
  std::vector<Tracked> tensor_scales = {};
  /// A kernel's own, in the order of Quantized::scales. The elements are then those for them.
  std::vector<double> chosen_scales = {};
};

/// Throws std::invalid_argument if the format has no rule, or cannot hold such a matrix.
Quantized quantize(const Quantizer& how, const Array& x);

/// The packed codes, each byte a choice.
Array code_bytes(Evaluator& evaluator, const Quantized& quantized);
/// Scales of one byte, each a choice.
Array scale_bytes(Evaluator& evaluator, const Quantized& quantized);

// These three give numbers, the first two as they are stored. An error of x that turns a rounding
// costs a whole step.
Array quantized_elements(const Quantizer& how, const Array& x);
Array quantized_scales(const Quantizer& how, const Array& x);
/// x, quantised and decoded again.
Array round_trip(const Quantizer& how, const Array& x);

/// A rounding point: a kernel may quantise x, with about the scales of the format's rule.
Array may_quantize(const Quantizer& how, std::string_view name, Array x);

}  // namespace guardbit::reference
