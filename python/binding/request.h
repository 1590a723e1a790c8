// From the Python package's request, with its traced references, to the engine's.
#pragma once

#include "python/binding/values.h"

namespace guardbit::python {

/// `references` are instances of the Python class Reference. It needs the GIL.
harness::CallRequest request_from(const std::string& text, const Object& inputs,
                                  const Object& references);

/// The example of a call whose op the request has already.
harness::Example example_from(const harness::CallRequest& request, const Object& inputs);

/// In its usual spelling. In Python, "cuda" is the current GPU.
std::string device_from(const std::string& name);

}  // namespace guardbit::python
