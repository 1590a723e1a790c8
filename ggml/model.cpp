#include "ggml/model.h"

#include <llama.h>

#include <algorithm>
#include <stdexcept>
#include <thread>

#include "ggml/backend.h"
#include "ggml/watching.h"

namespace guardbit::ggml {
namespace {

constexpr int kAllLayers = 1 << 20;

// llama would hand large products to a library such as BLAS, whatever device it is given.
void unload_other_accelerators(ggml_backend_dev_t device) {
  for (size_t n = ggml_backend_dev_count(); n > 0; --n) {
    const ggml_backend_dev_t other = ggml_backend_dev_get(n - 1);
    if (other != device && ggml_backend_dev_type(other) == GGML_BACKEND_DEVICE_TYPE_ACCEL)
      ggml_backend_unload(ggml_backend_dev_backend_reg(other));
  }
}

class LlamaModel : public Model {
 public:
  LlamaModel(const std::string& file, ggml_backend_dev_t device, const std::string& prompt)
      : device_(device), weights_(file) {
    unload_other_accelerators(device);
    const auto type = ggml_backend_dev_type(device);
    const bool is_host =
        type == GGML_BACKEND_DEVICE_TYPE_CPU || type == GGML_BACKEND_DEVICE_TYPE_ACCEL;
    devices_ = {is_host ? nullptr : device, nullptr};
    llama_model_params params = llama_model_default_params();
    params.devices = devices_.data();
    params.n_gpu_layers = is_host ? 0 : kAllLayers;
    model_.reset(llama_model_load_from_file(file.c_str(), params));
    if (!model_) throw std::runtime_error("llama cannot load " + file);
    if (llama_model_has_encoder(model_.get()))
      throw std::runtime_error("only a model with no encoder can be diagnosed");

    const auto tokenize = [&] {
      return llama_tokenize(llama_model_get_vocab(model_.get()), prompt.data(), prompt.size(),
                            prompt_.data(), prompt_.size(), true, true);
    };
    prompt_.resize(-tokenize());
    if (tokenize() <= 0) throw std::runtime_error("the prompt has no tokens");
  }

  std::vector<float> run(int new_tokens, const Watcher& watcher) override {
    Watching watching(device_, weights_, watcher);
    llama_context_params params = llama_context_default_params();
    params.n_ctx = params.n_batch = prompt_.size() + new_tokens;
    params.n_threads = params.n_threads_batch = std::max(std::thread::hardware_concurrency(), 1U);
    params.cb_eval = watcher ? Watching::on_node : nullptr;
    params.cb_eval_user_data = &watching;
    const std::unique_ptr<llama_context, decltype(&llama_free)> context(
        llama_init_from_model(model_.get(), params), llama_free);
    if (!context) throw std::runtime_error("llama cannot make a context for the model");

    const int words = llama_vocab_n_tokens(llama_model_get_vocab(model_.get()));
    std::vector<float> all;
    for (int step = 0; step < new_tokens; ++step) {
      const int status = llama_decode(
          context.get(), step == 0 ? llama_batch_get_one(prompt_.data(), prompt_.size())
                                   : llama_batch_get_one(&chosen_[step - 1], 1));
      watching.rethrow();
      const float* const logits = status == 0 ? llama_get_logits_ith(context.get(), -1) : nullptr;
      if (logits == nullptr) throw std::runtime_error("llama_decode gave no logits");
      all.insert(all.end(), logits, logits + words);
      if (step == std::ssize(chosen_))
        chosen_.push_back(std::max_element(logits, logits + words) - logits);
    }
    return all;
  }

 private:
  ggml_backend_dev_t device_;
  std::array<ggml_backend_dev_t, 2> devices_{};
  WeightFile weights_;
  std::unique_ptr<llama_model, decltype(&llama_model_free)> model_{nullptr, llama_model_free};
  std::vector<llama_token> prompt_;
  std::vector<llama_token> chosen_;
};

}  // namespace

std::unique_ptr<Model> load_model(const std::string& file, ggml_backend_dev_t device,
                                  const std::string& prompt) {
  llama_log_set(log_errors, nullptr);
  llama_backend_init();
  return std::make_unique<LlamaModel>(file, device, prompt);
}

}  // namespace guardbit::ggml
