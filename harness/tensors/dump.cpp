#include "harness/tensors/dump.h"

#include <unistd.h>

#include <fmt/format.h>
#include <algorithm>
#include <array>
#include <set>

#include "harness/tensors/npy.h"
#include "kernels/io/safetensors_format.h"

namespace guardbit::harness {

namespace fs = std::filesystem;

// In the order of DType.
constexpr auto kSafetensorsNames = std::to_array<std::string_view>(
    {"F64", "F32", "BF16", "F16", "F8_E4M3", "F8_E5M2", "I64", "I32", "U8", "BOOL", "I16", "I8",
     "F8_E4M3FNUZ", "F8_E5M2FNUZ", "F8_E8M0", "F4"});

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
    SafetensorsRest rest = read_stored_tensors(path, wanted, [&](const StoredTensor& stored) {
      const auto known = std::ranges::find(kSafetensorsNames, stored.dtype);
      if (known == kSafetensorsNames.end())
        throw UsageError(fmt::format("no op takes or gives {} tensors", stored.dtype));
      HostTensor& tensor = dump.tensors[stored.name];
      tensor = {DType(known - kSafetensorsNames.begin()), stored.shape,
                std::vector<std::byte>(stored.bytes)};
      if (tensor.dtype == DType::kFloat4E2M1x2) tensor.shape.back() /= 2;
      return tensor.bytes.data();
    });
    dump.metadata = std::move(rest.metadata);
    dump.skipped = std::move(rest.skipped);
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
  std::vector<StoredTensor> stored;
  stored.reserve(dump.tensors.size());
  for (const auto& [name, tensor] : dump.tensors) {
    stored.push_back({name, std::string(kSafetensorsNames[static_cast<size_t>(tensor.dtype)]),
                      tensor.shape, std::ssize(tensor.bytes), tensor.bytes.data()});
    // The format counts 4-bit numbers, and PyTorch pairs of them.
    if (tensor.dtype == DType::kFloat4E2M1x2) stored.back().shape.at(tensor.shape.size() - 1) *= 2;
  }
  create_directories(absolute(file).parent_path());
  const fs::path draft = fmt::format("{}.{}.tmp", file.string(), getpid());
  try {
    write_stored_tensors(draft, std::move(stored), dump.metadata);
  } catch (const std::exception&) {
    remove(draft);
    throw;
  }
  rename(draft, file);
}

}  // namespace guardbit::harness
