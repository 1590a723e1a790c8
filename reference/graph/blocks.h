// The steps that quantise and decode block formats.
#pragma once

#include "reference/blocks/quantize.h"
#include "reference/graph/graph.h"

namespace guardbit::reference {

/// A "dequantize" step's arguments. One that was not given has no elements.
struct BlockArguments {
  const Array& codes;
  const Array& scales;
  const Array& tensor_scales;
  const Array& zeros;
  const Array& groups;
};

/// The step's `strides` give the width in bytes of the integers that are its codes, scales and zero
/// points, or 0 for those that are floating-point numbers.
Array dequantize_step(const Step& step, const BlockArguments& arguments);

Quantizer quantizer_of(const Step& step, const Array& tensor_scales);

/// A valid graph whose products are named kWideProduct if another product has a factor that comes
/// from 8-bit numbers or codes, and they have none.
Graph with_wide_products(Graph graph, const std::function<bool(const Step& leaf)>& is_narrow);
inline constexpr const char* kWideProduct = "wide";

/// A valid graph whose products are named kFp8Product if both factors come from fp8 numbers.
Graph with_fp8_products(Graph graph, const std::function<bool(const Step& leaf)>& is_fp8);
inline constexpr const char* kFp8Product = "fp8";

}  // namespace guardbit::reference
