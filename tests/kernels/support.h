// What the kernel tests share.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <filesystem>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "kernels/observer.h"

namespace guardbit::test {

using Catch::Matchers::ContainsSubstring;
using Arguments = std::vector<c10::IValue>;
using Strings = std::vector<std::string>;

inline constexpr float kInf = std::numeric_limits<float>::infinity();
inline constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
inline const c10::IValue kNone;

enum class Path { kCpu, kPortable };

/// Calls `guardbit::op`, or a fully named op, on host tensors; missing arguments take defaults.
std::vector<at::Tensor> call_all(Path path, const std::string& op, Arguments arguments);

/// The same, for an op with one result.
at::Tensor call(Path path, const std::string& op, Arguments arguments);

/// Normal values, from a generator that starts alike in every process.
at::Tensor normal(at::IntArrayRef shape, at::ScalarType dtype = at::kFloat);

/// int64 values in [low, high), from the same generator.
at::Tensor integers(int64_t low, int64_t high, at::IntArrayRef shape);

/// The same values at an odd offset and with inner stride 2, among NaNs or ones.
at::Tensor scattered(const at::Tensor& tensor);

/// Whether shapes, dtypes and all bits are equal, taking all NaNs as one.
bool same_bits(const at::Tensor& a, const at::Tensor& b);

/// The largest difference, as a fraction of the largest expected magnitude.
double relative_error(const at::Tensor& actual, const at::Tensor& expected);

/// The most host memory that tensors held at once during `body`, in bytes.
int64_t peak_bytes(const std::function<void()>& body);

/// Runs `body` once for each instruction set that was compiled and that this CPU has.
void for_each_target(const std::function<void()>& body);

/// Checks that `compute` gives the same bits on 1, 2, 3 and 7 threads.
void check_thread_invariance(const std::function<at::Tensor()>& compute);

/// Collects notices and paths from all threads, and warnings from this one.
class Recorder final : public Observer, public c10::WarningHandler {
 public:
  void on_notice(std::string_view message) override { notices.emplace_back(message); }
  void on_path(std::string_view path) override { paths.emplace_back(path); }
  void process(const c10::Warning& warning) override { warnings.push_back(warning.msg()); }

  Strings notices;
  Strings paths;
  Strings warnings;

 private:
  ObserverScope observing_{*this};
  c10::WarningUtils::WarningHandlerGuard handling_{this};
};

/// A new, empty folder that is removed at the end of the scope.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  /// Writes a file in the folder, and returns its path.
  std::filesystem::path write(const std::string& name, const std::string& bytes) const;

 private:
  std::filesystem::path path_;
};

}  // namespace guardbit::test
