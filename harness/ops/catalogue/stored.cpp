#include "harness/ops/catalogue/stored.h"

#include "harness/tensors/tensor_values.h"
#include "reference/evaluator.h"

namespace guardbit::harness {

reference::Operand stored(const HostTensor& tensor, reference::Evaluator& evaluator) {
  evaluator.work += 4 * tensor.size();
  return {tensor.shape, [&tensor](int64_t first, int64_t step, std::span<double> values) {
            read_values(tensor, first, step, values);
          }};
}

}  // namespace guardbit::harness
