// A tensor of a caller's: a copy of its values, and where they lay.
#pragma once

#include "harness/tensors/layout.h"

namespace guardbit::harness {

struct TensorPlace {
  std::string device;
  intptr_t address = 0;  ///< Of its first element.
  int64_t element_size = 0;
  Shape shape;
  Strides strides;
};

struct GivenTensor {
  HostTensor values;
  TensorPlace place;
  bool is_contiguous = true;
};

/// Whether some byte is part of an element of both. Two columns of one matrix share none.
bool share_memory(const TensorPlace& a, const TensorPlace& b);

}  // namespace guardbit::harness
