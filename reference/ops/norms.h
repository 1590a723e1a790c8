// Normalisations along the last axis.
#pragma once

#include "reference/array.h"

namespace guardbit::reference {

/// (x - mean) / sqrt(variance + eps)
Array standardise(const Array& x, double eps);

/// x / sqrt(mean(x²) + eps) · weight
Array rms_norm(const Array& x, const Array& weight, double eps);

/// standardise(x) · weight + bias
Array layer_norm(const Array& x, const Array& weight, const Array& bias, double eps);

}  // namespace guardbit::reference
