#pragma once

#include <string_view>
#include <vector>

#include "reference/array.h"
#include "reference/product/operand.h"

namespace guardbit::reference {

/// The ids of each token's k largest logits, ties to the lower id, and their "softmax" or "sigmoid"
/// scores. A kernel may rank by its own scores, so ids whose scores nearly tie are left open.
std::vector<Array> route(const Array& logits, int64_t k, std::string_view scoring,
                         bool renormalize);

/// out[t,u,:] = w[ids[t,u]] · h[t,u,:], and zeros for id -1.
Array expert_matmul(const Array& h, const Operand& w, const Indices& ids);

/// Σ_u weights[t,u] · down[e](silu(gate[e]·x) ⊙ up[e]·x), with e = ids[t,u].
Array moe_ffn(const Array& x, const Operand& gate, const Operand& up, const Operand& down,
              const Indices& ids, const Array& weights);

}  // namespace guardbit::reference
