#include "harness/probes/geometry.h"

#include "harness/ops/argument_layout.h"

namespace guardbit::harness {

Geometry::Geometry(const Op& op, const Inputs& inputs, const std::string& name,
                   const std::string& layout, bool is_on_host) {
  const Shape& shape = inputs.tensors.at(name).shape;
  // A device's memory is real, so there only the first argument is spread out.
  const bool spared = layout == kDistantLayout && !is_on_host && name != op.arguments[0].name;
  const bool supplied = layout == "contiguous" && inputs.strides.contains(name);
  in_image = given = supplied ? inputs.strides.at(name)
                              : strides_for(op, name, shape, spared ? "contiguous" : layout);
  const bool far_apart = layout == kDistantLayout && given != strides_for(shape, "contiguous");
  if (far_apart) {
    pieces = shape[0];
    in_image.strides[0] = 0;
  }
  piece_size = extent_of(shape, in_image) + 2 * kGuardElements;
  if (far_apart) in_image.strides[0] = piece_size;
  in_image.offset += kGuardElements;
}

}  // namespace guardbit::harness
