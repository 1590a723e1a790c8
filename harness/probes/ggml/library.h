// The adapter's library, and the devices that its ggml lists.
#pragma once

#include "ggml/adapter.h"
#include "harness/probes/ggml/backend_contract.h"

namespace guardbit::harness {

/// It names the adapter for a build of the user's, or the folder that this was built in.
inline constexpr const char* kGgmlAdapterVariable = "GUARDBIT_GGML";

/// If there is none, that is a UsageError which says how to build one.
ggml::Adapter& ggml_adapter();

struct GgmlDevice {
  /// From a name such as "ggml:Vulkan0". One that ggml does not list is a UsageError.
  explicit GgmlDevice(const std::string& name, bool takes_users_contract = true);

  std::string name;  ///< ggml's own, such as "Vulkan0".
  DeviceInfo info;
  BackendContract contract;
};

}  // namespace guardbit::harness
