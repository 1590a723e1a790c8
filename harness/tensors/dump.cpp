#include "harness/tensors/dump.h"

#include <unistd.h>

#include <algorithm>
#include <format>
#include <set>

#include "harness/base/names.h"
#include "harness/probes/torch/tensor.h"
#include "harness/tensors/npy.h"

namespace guardbit::harness {

namespace fs = std::filesystem;

Dump read_dump(const fs::path& path, const std::function<bool(const std::string&)>& wanted) {
  if (lowercase(path.extension().string()) == ".npz")
    throw UsageError(path.string() + ": unzip this archive, and give the folder of its .npy files");
  std::set<fs::path> files{path};
  if (is_directory(path)) {
    files = {fs::directory_iterator(path), {}};
    std::erase_if(files, [](const fs::path& file) {
      return file.filename().string().starts_with('.') || !(is_npy(file) || is_safetensors(file));
    });
    if (files.empty())
      throw UsageError(path.string() + ": this folder has no .npy or .safetensors file");
  }
  Dump dump;
  if (!std::ranges::all_of(files, is_npy)) {
    TensorFile file = read_safetensors(path, wanted);
    dump.metadata = std::move(file.metadata);
    dump.skipped = std::move(file.skipped);
    for (auto& [name, tensor] : file.tensors)
      dump.tensors[name] = to_host(std::exchange(tensor, {}));
  }
  for (const fs::path& file : files) {
    if (!is_npy(file)) continue;
    if (wanted && !wanted(file.stem())) {
      dump.skipped.push_back(file.stem());
    } else if (!dump.tensors.emplace(file.stem(), read_npy(file)).second) {
      throw UsageError(file.string() + ": another file of this folder has this tensor too");
    }
  }
  return dump;
}

void write_dump(const Dump& dump, const fs::path& file) {
  TensorFile contents{{}, dump.metadata};
  for (const auto& [name, tensor] : dump.tensors) contents.tensors[name] = as_torch(tensor);
  create_directories(absolute(file).parent_path());
  const fs::path draft = std::format("{}.{}.tmp", file.string(), getpid());
  try {
    write_safetensors(draft, contents);
  } catch (const std::exception&) {
    remove(draft);
    throw;
  }
  rename(draft, file);
}

}  // namespace guardbit::harness
