// The emulator must refuse what a GPU would refuse, and show what a GPU would leave undefined.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <vector>

#include "kernels/cuda/device.cuh"

namespace guardbit::cuda {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("shared memory is NaN again in each block") {
  int poisoned = 0;
  simt::run_grid("test", {3, 32, 4}, [&] {
    if (thread_id() != 0) return;
    poisoned += std::isnan(*shared_memory<float>()) ? 1 : 0;
    *shared_memory<float>() = 1;
  });
  CHECK(poisoned == 3);
}

TEST_CASE("a barrier holds every warp until the last has arrived") {
  int arrived = 0;
  std::vector<int> seen;
  simt::run_grid("test", {1, 96}, [&] {
    ++arrived;
    sync_block();
    seen.push_back(arrived);
  });
  CHECK(seen == std::vector<int>(96, 96));
}

TEST_CASE("a broken rule fails the launch, and the next launch still runs") {
  const auto run = [](const std::function<void()>& kernel) {
    simt::run_grid("test", {1, 64, 64}, kernel);
  };
  CHECK_THROWS_WITH(run([] { lane_id() < 31 ? void(shuffle(1, 0)) : sync_block(); }),
                    ContainsSubstring("only some lanes"));
  CHECK_THROWS_WITH(run([] { load16(shared_memory<char>() + 8); }),
                    ContainsSubstring("misaligned"));
  CHECK_THROWS_WITH(run([] { load_shared<Float2>(64); }),
                    ContainsSubstring("outside shared memory"));
  CHECK_THROWS_WITH(simt::run_grid("test", {1, 32, 1 << 20}, [] {}),
                    ContainsSubstring("too little shared memory"));

  int total = 0;
  run([&] {
    const int value = shuffle(lane_id(), 5);
    total += value;
  });
  CHECK(total == 64 * 5);
}

}  // namespace
}  // namespace guardbit::cuda
