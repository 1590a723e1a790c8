#define XXH_INLINE_ALL
#include <xxhash.h>

#include <fmt/format.h>
#include <cmath>
#include <limits>

#include "harness/tensors/tensor_values.h"

namespace guardbit::harness {

std::string hash_of(const Tensors& outputs, bool merge_zeros) {
  uint64_t hash = 0;
  std::vector<double> values;
  for (const HostTensor& output : outputs) {
    XXH3_state_t state{};
    XXH3_64bits_reset_withSeed(&state, hash);
    for (int64_t first = 0, size = output.size(); first < size; first += kPieceSize) {
      values.resize(std::min(kPieceSize, size - first));
      read_values(output, first, 1, values);
      for (double& value : values) {
        if (std::isnan(value)) value = std::numeric_limits<double>::quiet_NaN();
        if (merge_zeros && value == 0) value = 0;
      }
      XXH3_64bits_update(&state, values.data(), values.size() * sizeof(double));
    }
    hash = XXH3_64bits_digest(&state);
  }
  return fmt::format("{:016x}", hash);
}

}  // namespace guardbit::harness
