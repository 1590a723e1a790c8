// The LibTorch part reads the checkpoints of the five kernels. These readers load it when one is
// met.
#include "harness/probes/libtorch.h"

namespace guardbit::harness {
namespace {

std::optional<Inputs> read_with_libtorch(const std::string& kind, const std::filesystem::path& path,
                                         const std::string& tensor) {
  load_libtorch();
  return checkpoint_readers().at(kind + " in LibTorch")(path, tensor);
}

const bool kReadersOffered = [] {
  checkpoint_readers()["gpt2"] = [](const std::filesystem::path& folder,
                                    const std::string& tensor) {
    return read_with_libtorch("gpt2", folder, tensor);
  };
  checkpoint_readers()["bitsandbytes"] = [](const std::filesystem::path& file,
                                            const std::string& tensor) {
    return tensor.ends_with(".weight") ? read_with_libtorch("bitsandbytes", file, tensor)
                                       : std::nullopt;
  };
  return true;
}();

}  // namespace
}  // namespace guardbit::harness
