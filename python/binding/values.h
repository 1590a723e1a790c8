// Tensors and other arguments, between Python and the engine. guardbit/_tensors.py is the other
// end.
#pragma once

#include "harness/run/in_process.h"
#include "python/binding/libtorch_part.h"

namespace guardbit::python {

/// Null, if it does not fit the installed torch.
const LibTorchPart* libtorch_part();

/// Returns function(), which runs with no autocast, inference mode, default device, dispatch mode
/// or function mode, and no flushing of subnormals.
Object in_default_state(const std::function<Object()>& function);

// These need the GIL and the default state.
harness::TensorPlace place_of(const Object& tensor);
harness::GivenTensor given_tensor(const Object& tensor);
std::vector<harness::GivenTensor> given_tensors(const Object& tensors);
harness::GivenValues given_values(const Object& values);
harness::Tensors host_tensors(const Object& tensors);
/// A copy, on the CPU.
Object torch_tensor(const harness::HostTensor& tensor);
/// As a dict.
Object torch_tensors(const std::map<std::string, harness::HostTensor>& tensors);

}  // namespace guardbit::python
