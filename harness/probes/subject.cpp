#include "harness/probes/subject.h"

#include <fmt/format.h>
#include <algorithm>

#include "harness/probes/libtorch.h"
#include "kernels/io/errors.h"

namespace guardbit::harness {

ContractChanges DeviceTerms::added_to(ContractChanges contract) const {
  for (const std::string& point : may_round) {
    if (std::ranges::count(contract.may_round, point) == 0) contract.may_round.push_back(point);
  }
  return contract;
}

std::unique_ptr<Subject> open_subject(const std::string& device) {
  if (is_ggml_device(device)) return open_ggml_subject(device);
  if (!torch_kernels().open) load_libtorch();
  return torch_kernels().open(device);
}

DeviceInfo cuda_device_info(const std::string& gpu, int major, int minor, Json fingerprint) {
  fingerprint.update({{"gpu", gpu}, {"instruction_set", fmt::format("sm_{}{}", major, minor)}});
  return {"cuda", "cuda-" + as_folder_name(gpu), fingerprint, major >= 8,
          std::string(reference::tensor_core_of(major, minor).name)};
}

std::string message_of(const std::exception& error) { return without_stack_trace(error); }

}  // namespace guardbit::harness
