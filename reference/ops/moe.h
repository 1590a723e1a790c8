#pragma once

#include "reference/array.h"

namespace guardbit::reference {

/// out[t,u,:] = w[ids[t,u]] · h[t,u,:], and zeros for id -1.
Array expert_matmul(const Array& h, const Array& w, const Indices& ids);

/// Σ_u weights[t,u] · down[e](silu(gate[e]·x) ⊙ up[e]·x), with e = ids[t,u].
Array moe_ffn(const Array& x, const Array& gate, const Array& up, const Array& down,
              const Indices& ids, const Array& weights);

}  // namespace guardbit::reference
