#include <ATen/autocast_mode.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/softmax.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "harness/probes/torch/observe.h"
#include "harness/probes/torch/sim.h"
#include "harness/verdict/judge.h"

using namespace guardbit::harness;

namespace {

// The CPU, posing as a GPU from before bfloat16.
class OldDevice : public Device {
 public:
  c10::Device torch_device() const override { return c10::kCPU; }
  DeviceInfo info() const override {
    return {"cuda", "cuda-old", {}, /*has_bfloat16=*/false, "volta"};
  }
};

// sim, posing as a Mac's GPU.
class PosingAsMps : public Device {
 public:
  c10::Device torch_device() const override { return enable_sim(); }
  DeviceInfo info() const override { return {"mps", "mps", {}, true, std::nullopt}; }
};

std::vector<Case> small_cases() {
  return load_cases({GUARDBIT_SOURCE_DIR "/tests/cases/small.json"});
}

}  // namespace

TEST_CASE("sim refuses mixed devices, but takes a single number from the host") {
  const at::Tensor x = at::ones({3}, enable_sim());
  CHECK_THROWS_WITH(x.add(at::ones({3})), Catch::Matchers::ContainsSubstring("sim:0 and cpu"));
  CHECK(x.add(at::ones({})).sum().item<float>() == 6);
}

TEST_CASE("sim's autocast lowers products and raises softmax, as CUDA's does") {
  const at::Tensor x = at::ones({2, 2}, enable_sim());
  at::autocast::set_autocast_enabled(c10::kPrivateUse1, true);
  const at::Tensor product = x.matmul(x);
  const at::Tensor probabilities = at::softmax(product, 1);
  at::autocast::set_autocast_enabled(c10::kPrivateUse1, false);
  CHECK(product.scalar_type() == at::kHalf);
  CHECK(probabilities.scalar_type() == at::kFloat);
}

TEST_CASE("no portable path puts float64 on the device") {
  const auto sim = open_subject("sim");
  const int64_t before = sim_float64_tensors();
  for (const Case& c : small_cases()) {
    CAPTURE(c.id);
    CHECK(verify(c, *sim, 0).status == Status::kPass);
    CHECK(sim_float64_tensors() == before);
  }
  const at::Tensor planted = at::ones({1}, enable_sim()).to(at::kDouble);
  CHECK(sim_float64_tensors() > before);
}

TEST_CASE("no bundled cast brings float64 to MPS") {
  TorchSubject device(std::make_unique<PosingAsMps>());
  const int64_t before = sim_float64_tensors();
  int skipped = 0;
  for (const Case& c : load_cases({GUARDBIT_SOURCE_DIR "/cases/cast.json"})) {
    if (c.id.find("float64") == std::string::npos) continue;
    CHECK(verify(c, device, 0).status == Status::kSkipped);
    ++skipped;
  }
  CHECK(skipped > 0);
  CHECK(sim_float64_tensors() == before);
}

TEST_CASE("bfloat16 cases are skipped, with the reason, on a device without it") {
  TorchSubject device(std::make_unique<OldDevice>());
  for (const Case& c : small_cases()) {
    if (c.family != "normal") continue;
    CAPTURE(c.id);
    const Result result = verify(c, device, 0);
    if (c.id.find("bfloat16") != std::string::npos ||
        c.id.find("autocast=true") != std::string::npos) {
      CHECK(result.status == Status::kSkipped);
      CHECK(result.notes == Names{"this device has no bfloat16"});
    } else {
      CHECK(result.status == Status::kPass);
    }
  }
}
