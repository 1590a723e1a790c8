#pragma once

#include "reference/evaluator.h"

namespace guardbit::reference {

// Normal values of the working format, the same for every evaluator.
inline Array sample(Evaluator& evaluator, const Shape& shape, std::string_view name,
                    double deviation = 1) {
  const Random random = Random(0).fork(name);
  std::vector<double> values(element_count(shape));
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = evaluator.contract().working.round(deviation * random.normal(i));
  }
  return evaluator.input(shape, values);
}

inline Array given(Evaluator& evaluator, const Shape& shape, const std::vector<double>& values) {
  return evaluator.input(shape, values);
}

}  // namespace guardbit::reference
