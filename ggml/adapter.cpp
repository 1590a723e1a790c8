#include "ggml/adapter.h"

#include <cstdlib>
#include <stdexcept>

#include "ggml/backend.h"
#include "ggml/model.h"

namespace guardbit::ggml {
namespace {

std::vector<std::string> features_of(ggml_backend_dev_t device) {
  const auto list = offered<ggml_backend_get_features_t>(device, "ggml_backend_get_features");
  std::vector<std::string> names;
  if (list == nullptr) return names;
  for (const auto* each = list(ggml_backend_dev_backend_reg(device)); each->name != nullptr; ++each)
    names.emplace_back(each->name);
  return names;
}

class LinkedGgml : public Adapter {
 public:
  LinkedGgml() {
    // On a failed assertion each of ggml's threads would fork, and wait for a debugger.
    setenv("GGML_NO_BACKTRACE", "1", /*overwrite=*/0);
    ggml_log_set(log_errors, nullptr);
    // A build with GGML_BACKEND_DL links no backend, and keeps them beside its programs.
    if (ggml_backend_dev_count() == 0) ggml_backend_load_all_from_path(GUARDBIT_GGML_PROGRAMS);
  }

  std::string version() const override {
    return std::string(ggml_version()) + " (" + ggml_commit() + ")";
  }

  std::vector<Device> devices() const override {
    std::vector<Device> all;
    for (size_t n = 0; n < ggml_backend_dev_count(); ++n) {
      const ggml_backend_dev_t device = ggml_backend_dev_get(n);
      all.push_back({ggml_backend_dev_name(device),
                     ggml_backend_reg_name(ggml_backend_dev_backend_reg(device)),
                     ggml_backend_dev_description(device), features_of(device)});
    }
    return all;
  }

  std::unique_ptr<Backend> open(const std::string& device) override {
    return open_backend(ggml_backend_dev_by_name(device.c_str()));
  }

  std::unique_ptr<Model> load([[maybe_unused]] const std::string& file,
                              [[maybe_unused]] const std::string& device,
                              [[maybe_unused]] const std::string& prompt) override {
#ifdef GUARDBIT_HAS_LLAMA
    return load_model(file, ggml_backend_dev_by_name(device.c_str()), prompt);
#else
    throw std::runtime_error("the adapter was built for a ggml with no libllama beside it");
#endif
  }
};

}  // namespace
}  // namespace guardbit::ggml

extern "C" guardbit::ggml::Adapter* guardbit_ggml_adapter_1() {
  static guardbit::ggml::LinkedGgml adapter;
  return &adapter;
}
