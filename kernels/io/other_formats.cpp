#include "kernels/io/other_formats.h"

#include <array>
#include <fstream>
#include <string_view>
#include <utility>

namespace guardbit {

std::optional<std::string> other_format_of(const std::filesystem::path& file) {
  constexpr const char* kTorchSave =
      "it is a torch.save file, which can run code and is not read; convert it with "
      "safetensors.torch.save_file(torch.load(FILE, weights_only=True), NEW_FILE)";
  constexpr auto kSignatures = std::to_array<std::pair<std::string_view, const char*>>(
      {{"version https://git-lfs", "it is a Git LFS pointer; `git lfs pull` gets the file itself"},
       {"PK\3\4", kTorchSave},
       {"\x80\x02\x8a\x0a\x6c", kTorchSave},
       {"GGUF", "it is a GGUF file, from which only a quantised op's weight is read"},
       {"<!DOCTYPE", "it is a web page; download the file itself"}});
  std::string start(32, '\0');
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  for (const auto& [signature, advice] : kSignatures) {
    if (start.starts_with(signature)) return advice;
  }
  return std::nullopt;
}

}  // namespace guardbit
