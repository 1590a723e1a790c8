// The format: an 8-byte length, a JSON header of that length, then the tensors end to end.
#include "kernels/io/safetensors_format.h"

#include <algorithm>
#include <bit>
#include <fstream>
#include <set>
#include <utility>
#include <vector>

#include "kernels/io/json.h"
#include "kernels/io/other_formats.h"

namespace guardbit {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

constexpr uint64_t kLengthBytes = sizeof(uint64_t);
// The limit of the format's own reader.
constexpr uint64_t kLongestHeader = 100'000'000;
constexpr const char* kMetadataKey = "__metadata__";

int64_t element_bytes(const std::string& dtype) {
  static const std::map<std::string, int64_t> sizes{
      {"BOOL", 1},    {"U8", 1},          {"I8", 1},          {"F8_E4M3", 1}, {"F8_E5M2", 1},
      {"U16", 2},     {"I16", 2},         {"F16", 2},         {"BF16", 2},    {"U32", 4},
      {"I32", 4},     {"F32", 4},         {"U64", 8},         {"I64", 8},     {"F64", 8},
      {"F8_E8M0", 1}, {"F8_E4M3FNUZ", 1}, {"F8_E5M2FNUZ", 1}, {"F4", 1}};
  GUARDBIT_REQUIRE(sizes.contains(dtype), "its dtype \"", dtype, "\" is not supported");
  return sizes.at(dtype);
}

struct Entry {
  std::string name;
  std::string dtype;  // Empty, if it is not wanted.
  std::vector<int64_t> shape;
  int64_t begin;
  int64_t end;
};

using Allocate = std::function<void*(const StoredTensor&)>;

Entry parse_entry(const std::string& name, const nlohmann::json& json, bool is_wanted) {
  const std::vector<int64_t> shape = read_sizes(json, "shape");
  const std::vector<int64_t> offsets = read_sizes(json, "data_offsets");
  GUARDBIT_REQUIRE(offsets.size() == 2, "data_offsets must be [begin, end], got ", offsets.size(),
                   " numbers");
  GUARDBIT_REQUIRE(offsets[0] <= offsets[1], "its data_offsets end before they begin");
  if (!is_wanted) return {name, "", shape, offsets[0], offsets[1]};
  const std::string tag = json.value("dtype", "");
  int64_t bytes = element_bytes(tag);
  for (const int64_t size : shape) {
    GUARDBIT_REQUIRE(!__builtin_mul_overflow(bytes, size, &bytes), "its shape is too large");
  }
  if (tag == "F4") {
    GUARDBIT_REQUIRE(!shape.empty() && shape.back() % 2 == 0, "its rows do not fill whole bytes");
    bytes /= 2;
  }
  GUARDBIT_REQUIRE(offsets[1] - offsets[0] == bytes, "its shape and dtype need ", bytes,
                   " bytes, but its data_offsets span ", offsets[1] - offsets[0]);
  return {name, tag, shape, offsets[0], offsets[1]};
}

// The tensors in file order. They must tile the data, which bounds what reading them allocates.
std::vector<Entry> parse_entries(const nlohmann::json& header, int64_t data_bytes,
                                 const TensorFilter& wanted) {
  std::vector<Entry> entries;
  for (const auto& item : header.items()) {
    if (item.key() == kMetadataKey) continue;
    entries.push_back(with_context("tensor \"" + item.key() + "\"", [&] {
      return parse_entry(item.key(), item.value(), !wanted || wanted(item.key()));
    }));
  }
  std::ranges::sort(entries, {}, [](const Entry& e) { return std::pair(e.begin, e.end); });
  int64_t position = 0;
  for (const Entry& entry : entries) {
    GUARDBIT_REQUIRE(entry.begin == position, "tensor \"", entry.name, "\" must start at byte ",
                     position, " of the data, with no gap or overlap, got ", entry.begin);
    position = entry.end;
  }
  GUARDBIT_REQUIRE(position == data_bytes, position > data_bytes ? "it is truncated: " : "",
                   "the header describes ", position, " bytes of data, and the file holds ",
                   data_bytes);
  return entries;
}

void read_bytes(std::istream& in, void* to, uint64_t count) {
  in.read(static_cast<char*>(to), static_cast<std::streamsize>(count));
  GUARDBIT_REQUIRE(in, "reading failed");
}

void read_file(const std::filesystem::path& path, const TensorFilter& wanted,
               const Allocate& allocate, SafetensorsRest& file) {
  GUARDBIT_REQUIRE(std::filesystem::is_regular_file(path),
                   std::filesystem::exists(path) ? "it is not a file" : "there is no such file");
  if (const auto advice = other_format_of(path)) GUARDBIT_REQUIRE(false, *advice);
  const uint64_t size = std::filesystem::file_size(path);
  GUARDBIT_REQUIRE(size >= kLengthBytes, "it is truncated: it has only ", size, " bytes");
  std::ifstream in(path, std::ios::binary);
  GUARDBIT_REQUIRE(in, "it cannot be opened");
  uint64_t length = 0;
  read_bytes(in, &length, kLengthBytes);
  GUARDBIT_REQUIRE(length <= kLongestHeader, "it is not safetensors: its header would be ", length,
                   " bytes long");
  GUARDBIT_REQUIRE(length <= size - kLengthBytes, "it is truncated: its header needs ", length,
                   " bytes, and ", size - kLengthBytes, " follow");
  std::string text(length, '\0');
  read_bytes(in, text.data(), length);
  const nlohmann::json header = parse_json_object(text);

  if (const auto metadata = header.find(kMetadataKey);
      metadata != header.end() && !metadata->is_null()) {
    with_context(kMetadataKey,
                 [&] { file.metadata.merge(metadata->get<std::map<std::string, std::string>>()); });
  }
  for (const Entry& entry : parse_entries(header, size - kLengthBytes - length, wanted)) {
    if (entry.dtype.empty()) {
      file.skipped.push_back(entry.name);
      continue;
    }
    const int64_t bytes = entry.end - entry.begin;
    in.seekg(static_cast<std::streamoff>(kLengthBytes + length) + entry.begin);
    read_bytes(in, allocate({entry.name, entry.dtype, entry.shape, bytes}), bytes);
  }
}

std::set<std::filesystem::path> files_of(const std::filesystem::path& folder) {
  std::set<std::filesystem::path> files;
  if (const auto index = folder / "model.safetensors.index.json"; exists(index)) {
    std::ifstream in(index, std::ios::binary);
    const std::string text(std::istreambuf_iterator<char>(in), {});
    const nlohmann::json document = parse_json_object(text);
    for (const std::string name : document.at("weight_map")) {
      GUARDBIT_REQUIRE(name.find('/') == std::string::npos, "its index names ", name,
                       ", which is not in this folder");
      files.insert(folder / name);
    }
    return files;
  }
  for (const std::filesystem::path& file : std::filesystem::directory_iterator(folder)) {
    if (is_safetensors(file)) files.insert(file);
  }
  GUARDBIT_REQUIRE(!files.empty(), "it is not a file, nor a folder with .safetensors files");
  return files;
}

void write_file(const std::filesystem::path& path, std::vector<StoredTensor> tensors,
                const std::map<std::string, std::string>& metadata) {
  // Widest elements first, so that each tensor is aligned for a reader that maps the file.
  std::ranges::stable_sort(tensors, {},
                           [](const auto& each) { return -element_bytes(each.dtype); });
  nlohmann::json header = nlohmann::json::object();
  if (!metadata.empty()) header[kMetadataKey] = metadata;
  int64_t position = 0;
  for (const StoredTensor& tensor : tensors) {
    GUARDBIT_REQUIRE(tensor.name != kMetadataKey, "a tensor cannot be named ", kMetadataKey);
    header[tensor.name] = {{"dtype", tensor.dtype},
                           {"shape", tensor.shape},
                           {"data_offsets", {position, position + tensor.bytes}}};
    position += tensor.bytes;
  }
  std::string text = header.dump();
  text.resize((text.size() + kLengthBytes - 1) / kLengthBytes * kLengthBytes, ' ');

  std::ofstream out(path, std::ios::binary);
  GUARDBIT_REQUIRE(out, "it cannot be created");
  const uint64_t length = text.size();
  out.write(reinterpret_cast<const char*>(&length), kLengthBytes) << text;
  for (const StoredTensor& tensor : tensors)
    out.write(static_cast<const char*>(tensor.data), tensor.bytes);
  out.close();
  GUARDBIT_REQUIRE(out, "writing failed");
}

}  // namespace

bool is_safetensors(const std::filesystem::path& file) {
  std::string name = file.filename();
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  return name.ends_with(".safetensors") && !name.starts_with('.');
}

SafetensorsRest read_stored_tensors(const std::filesystem::path& path, const TensorFilter& wanted,
                                    const Allocate& allocate) {
  const auto files = with_context("cannot read " + path.string(), [&] {
    return is_directory(path) ? files_of(path) : std::set{path};
  });
  std::set<std::string> seen;
  const auto allocate_once = [&](const StoredTensor& tensor) {
    GUARDBIT_REQUIRE(seen.insert(tensor.name).second, "tensor \"", tensor.name,
                     "\" is in another file of this folder too");
    return allocate(tensor);
  };
  SafetensorsRest contents;
  for (const std::filesystem::path& file : files)
    with_context("cannot read " + file.string(),
                 [&] { read_file(file, wanted, allocate_once, contents); });
  return contents;
}

void write_stored_tensors(const std::filesystem::path& path, std::vector<StoredTensor> tensors,
                          const std::map<std::string, std::string>& metadata) {
  with_context("cannot write " + path.string(),
               [&] { write_file(path, std::move(tensors), metadata); });
}

}  // namespace guardbit
