#include "harness/ops/argument_layout.h"

#include <utility>

namespace guardbit::harness {

Names special_layouts() {
  return {"first-dense", "others-dense", "padded", "permuted", kDistantLayout};
}

Strides strides_for(const Op& op, const std::string& tensor, const Shape& shape,
                    const std::string& layout) {
  const int64_t position = &op.argument(tensor) - op.arguments.data();
  const size_t axes = shape.size();
  if (op.arguments[position].is_weight) return strides_for(shape, "contiguous");
  if (layout == "first-dense") {
    return strides_for(shape, position == 0                   ? "contiguous"
                              : position % 2 == 1 && axes > 1 ? "transposed"
                                                              : "sliced");
  }
  if (layout == "others-dense") return strides_for(shape, position == 0 ? "sliced" : "contiguous");
  if (layout == "padded" && axes > 1) {
    Shape wider = shape;
    wider.back() += 16 * (position + 1);
    return strides_for(wider, "contiguous");
  }
  if (layout == "permuted" && axes > 2) {  // As [B, L, H, D].transpose(1, 2) gives.
    Shape stored = shape;
    std::swap(stored[axes - 3], stored[axes - 2]);
    Strides result = strides_for(stored, "contiguous");
    std::swap(result.strides[axes - 3], result.strides[axes - 2]);
    return result;
  }
  return strides_for(shape, layout);
}

}  // namespace guardbit::harness
