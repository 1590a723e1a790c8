// Tensors of ggml's types among an op's arguments. A quantised one is held as its bytes, and a text
// argument names its type.
#pragma once

#include "harness/ops/families.h"
#include "reference/ggml/narrow.h"

namespace guardbit::harness {

struct GgmlType {
  std::string name;
  DType dtype;
  std::string block_format = {};

  /// The values and the bytes of a block.
  std::pair<int64_t, int64_t> block() const;
};

/// Null, for a type that guardbit cannot decode.
const GgmlType* find_ggml_type(const std::string& name);
/// As find_ggml_type, in any letter case, but an unknown one is a UsageError.
GgmlType ggml_type(const std::string& name);
/// That of a tensor that is not quantised.
GgmlType ggml_type(DType dtype);

/// The parameter "type", whose blocks lie along this dimension.
Parameter ggml_type_parameter(const std::string& dimension);
/// An argument whose last axis counts bytes if it is quantised.
Argument of_ggml_type(const std::string& name, Names axes);

/// A number that a search leaves alone, since few of its values mean anything.
inline Argument ggml_setting(const char* name, double usual) {
  return {.name = name, .kind = Kind::kNumber, .is_fixed = true, .default_value = usual};
}

/// float32 `values` in the recipe's type.
HostTensor in_ggml_type(const Recipe& recipe, const HostTensor& values);

/// The argument, whose type the scalar `type` names.
reference::ggml::Matrices ggml_matrices(const Operands& in, const std::string& name,
                                        const std::string& type = "type");

/// The inputs that an op of the catalogue generates at these sizes.
Inputs inputs_like(const std::string& op, Recipe recipe, std::map<std::string, int64_t> sizes);

inline HostTensor with_shape(HostTensor tensor, Shape shape) {
  tensor.shape = std::move(shape);
  return tensor;
}

/// Completes an op of ggml's, whose name is the kernel's in lower case, and registers it.
bool register_ggml_op(Op op);

}  // namespace guardbit::harness
