#include "harness/dump.h"

#include <unistd.h>

#include <format>

#include "harness/names.h"
#include "harness/npy.h"
#include "harness/torch_tensor.h"

namespace guardbit::harness {

namespace fs = std::filesystem;

Dump read_dump(const fs::path& path) {
  Dump dump;
  if (is_directory(path)) {
    for (const fs::path& file : fs::directory_iterator(path)) {
      if (is_npy(file)) dump.tensors[file.stem()] = read_npy(file);
    }
    if (dump.tensors.empty()) throw UsageError(path.string() + ": this folder has no .npy file");
  } else if (is_npy(path)) {
    dump.tensors[path.stem()] = read_npy(path);
  } else if (lowercase(path.extension().string()) == ".npz") {
    throw UsageError(path.string() + ": unzip this archive, and give the folder of its .npy files");
  } else {
    TensorFile file = read_safetensors(path);
    dump.metadata = std::move(file.metadata);
    for (auto& [name, tensor] : file.tensors)
      dump.tensors[name] = to_host(std::exchange(tensor, {}));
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
