#include "harness/base/paths.h"

#include <dlfcn.h>
#include <unistd.h>

#include <boost/dll/runtime_symbol_info.hpp>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "harness/base/names.h"

namespace guardbit::harness {

namespace fs = std::filesystem;

fs::path library_folder() {
  static const fs::path folder = canonical(boost::dll::this_line_location()).parent_path();
  return folder;
}

fs::path own_library(const std::string& name) {
  return library_folder() / ("libguardbit_" + name + GUARDBIT_LIBRARY_SUFFIX);
}

void* load_library(const fs::path& file) {
  void* handle = dlopen(absolute(file).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) throw UsageError("cannot load " + file.string() + ": " + dlerror());
  return handle;
}

fs::path program_path() { return library_folder() / "guardbit"; }

fs::path bundled(const std::string& folder) {
  return weakly_canonical(library_folder() / "guardbit-data" / folder);
}

ScratchFolder::ScratchFolder() {
  std::string name = fs::temp_directory_path() / "guardbit-XXXXXX";
  if (mkdtemp(name.data()) == nullptr)
    throw UsageError("cannot create " + name + ": " + std::strerror(errno));
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  remove_all(path_, ignored);
}

}  // namespace guardbit::harness
