// The kernels `stock::OP`: PyTorch's own ops, with the arguments that the catalogue gives them.
#pragma once

#include <optional>
#include <string>

namespace guardbit::harness {

/// The same call as a Python expression of the op's arguments, if `kernel` is one of these.
std::optional<std::string> stock_call_in_python(const std::string& kernel);

}  // namespace guardbit::harness
