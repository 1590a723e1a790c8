#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "reference/array.h"

namespace guardbit::reference {

struct Gpt2 {
  int64_t layers;
  int64_t heads;
  double layer_norm_eps;
  /// A weight by its Hugging Face name, such as "h.0.ln_1.weight".
  std::function<Array(const std::string&)> weight;
};

/// Which part of a hook's activation is kept: a Python slice of the positions, and one head or all.
struct Selection {
  std::optional<int64_t> start;
  std::optional<int64_t> stop;
  int64_t step = 1;
  std::optional<int64_t> head;
};

/// GPT-2's activation at a TransformerLens hook, as [batch, position, width]. Whatever autocast
/// lowers may be rounded to the working format.
Array activations(const Gpt2& model, const Array& tokens, std::string_view hook,
                  const Selection& selection);

}  // namespace guardbit::reference
