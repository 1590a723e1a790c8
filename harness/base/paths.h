// Where guardbit's own files are.
#pragma once

#include <filesystem>
#include <string>

namespace guardbit::harness {

/// The folder of the harness's library. The programs and the optional libraries lie there too.
std::filesystem::path library_folder();

/// One of guardbit's libraries, such as "harness" for libguardbit_harness.so.
std::filesystem::path own_library(const std::string& name);

/// Loads a shared library, so that the kernels it registers can be run.
void* load_library(const std::filesystem::path& file);

/// The guardbit command.
std::filesystem::path program_path();

/// "cases" or "baselines", as they came with this guardbit.
std::filesystem::path bundled(const std::string& folder);

/// A folder of this process's own, which goes, with all in it, when the object does.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace guardbit::harness
