// Runs cases in a child process, so that a crash or a hang costs one case and not the run.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "harness/cases/case.h"
#include "harness/results/result.h"

namespace guardbit::harness {

/// A worker whose host memory passes this variable's value, in GiB, ends.
inline constexpr const char* kMaxMemoryVariable = "GUARDBIT_MAX_MEMORY";
/// With these, a worker takes its one library for the answer to a task, at reduced sizes.
inline constexpr const char* kTaskVariable = "GUARDBIT_TASK";
inline constexpr const char* kReduceVariable = "GUARDBIT_REDUCE";

/// The Python that has the package.
std::string python_program();

/// The parent's end. The process is reused until a kernel warns, gives a notice or crashes, so
/// every case starts in a process in which nothing has yet been said "once".
class Worker {
 public:
  /// Starts the process, which is Python if a library is a .py file or LibTorch cannot serve. An
  /// absent device or an unloadable library is a UsageError.
  Worker(const std::filesystem::path& program, const std::string& device, const Names& libraries);
  ~Worker();

  const DeviceInfo& device() const { return device_; }

  /// The kernels that the libraries added.
  Names loaded_kernels() const;
  const std::map<std::string, Names>& kernels_by_library() const { return kernels_by_library_; }

  /// The libraries and Python files that it has loaded so far, each with its stamp_of().
  const std::map<std::string, std::string>& code() const { return code_; }

  /// Those of the loaded kernels that come with their own references.
  const Names& declared() const { return declared_; }

  Result run(const Case& c, uint64_t seed);
  /// What answer_about_declared() gives there. If that fails, it is a UsageError.
  Json ask(const Json& question);

 private:
  class Process;

  void start();
  std::optional<Json> receive(std::optional<std::chrono::steady_clock::time_point> deadline);

  Names command_;
  DeviceInfo device_;
  std::map<std::string, Names> kernels_by_library_;
  Names declared_;
  std::map<std::string, std::string> code_;
  std::unique_ptr<Process> process_;
};

bool is_python_file(const std::filesystem::path& file);

/// The child's end: answers requests on standard input until it closes.
int serve(const std::string& device, const Names& libraries,
          const std::function<void(const std::string& file)>& load_python = nullptr);

}  // namespace guardbit::harness
