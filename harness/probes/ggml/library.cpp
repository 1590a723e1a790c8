#include "harness/probes/ggml/library.h"

#include <dlfcn.h>

#include <fmt/format.h>
#include <algorithm>
#include <cstdlib>

#include "harness/base/paths.h"
#include "harness/ops/ggml/types.h"

namespace guardbit::harness {
namespace {

constexpr const char* kAdapterFile = "libguardbit_ggml.so";

ggml::Adapter* load_adapter() {
  const char* const given = std::getenv(kGgmlAdapterVariable);
  std::filesystem::path file = given != nullptr ? given : library_folder();
  if (is_directory(file)) file /= kAdapterFile;
  const std::string remedy = fmt::format(
      "To verify a build of llama.cpp, run:\n  {} && cmake --build adapter\n  export "
      "{}=$PWD/adapter",
      shell_command({"cmake", "-S", bundled("ggml"), "-B", "adapter", "-DGUARDBIT_LLAMA=BUILD"}),
      kGgmlAdapterVariable);
  if (!exists(file)) throw UsageError(fmt::format("there is no {}. {}", file.string(), remedy));
  const auto entry =
      reinterpret_cast<ggml::Adapter* (*)()>(dlsym(load_library(file), ggml::kEntryPoint));
  if (entry == nullptr)
    throw UsageError(fmt::format("{} is not of this guardbit. {}", file.string(), remedy));
  return entry();
}

}  // namespace

ggml::Adapter& ggml_adapter() {
  static ggml::Adapter* const adapter = load_adapter();
  return *adapter;
}

GgmlDevice::GgmlDevice(const std::string& full_name, bool takes_users_contract) {
  const std::vector<ggml::Device> devices = ggml_adapter().devices();
  const std::string wanted = lowercase(full_name.substr(kGgml.size() + 1));
  Names names;
  for (const ggml::Device& device : devices) names.push_back(kGgml + ":" + device.name);
  const auto device =
      std::ranges::find(devices, wanted, [](const auto& d) { return lowercase(d.name); });
  if (device == devices.end())
    throw UsageError(
        fmt::format("there is no device {}; this ggml has {}", full_name, join(names)));
  name = device->name;

  const char* const users = takes_users_contract ? std::getenv(kGgmlContractVariable) : nullptr;
  const std::filesystem::path file =
      users != nullptr
          ? users
          : bundled("ggml") / "contracts" / (as_folder_name(device->backend) + ".json");
  const bool has_contract = users != nullptr || exists(file);
  if (has_contract) contract = BackendContract(file, *device);
  info = {
      kGgml,
      kGgml + "-" + as_folder_name(device->backend),
      {{kTestedLibrary, "ggml " + ggml_adapter().version()},
       {"device", device->description},
       {"features", join(device->features, " ")},
       {"contract", has_contract ? file.filename().string() : "none, so all is held to float32"}},
      /*has_bfloat16=*/true,
      /*tensor_core=*/std::nullopt};
}

}  // namespace guardbit::harness
