// Calls kernels through PyTorch's Python API, where the LibTorch part cannot. guardbit/_subject/ is
// the other end.
#pragma once

#include "harness/probes/subject.h"
#include "python/binding/objects.h"

namespace guardbit::python {

harness::DeviceInfo python_device_info(const std::string& device);

/// Calls what `adapt` gives, or if that is None the kernel of this name. With no name, as in a
/// worker, it calls the one that each case names.
std::unique_ptr<harness::Subject> python_subject(const std::string& device,
                                                 const std::optional<std::string>& name,
                                                 const Object& adapt);

}  // namespace guardbit::python
