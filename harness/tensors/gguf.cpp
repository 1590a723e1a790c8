// The format: a header, metadata, a description of each tensor, and then their aligned data.
#include "harness/tensors/gguf.h"

#include <fmt/format.h>
#include <algorithm>
#include <array>
#include <bit>
#include <fstream>
#include <map>

#include "harness/base/names.h"

namespace guardbit::harness {
namespace {

constexpr uint32_t kGgufMagic = 0x46554747;
constexpr uint64_t kLongestGgufName = 65535;
constexpr uint32_t kMostGgufAxes = 4;
constexpr int kDeepestGgufArray = 8;

// The sizes of the types of metadata, by number. Text and arrays have none.
constexpr std::array<uint64_t, 13> kValueSizes{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
constexpr uint32_t kUInt32Value = 4;
constexpr uint32_t kTextValue = 8;

struct BlockType {
  const char* format;
  int64_t values;
  int64_t bytes;
};

const std::map<uint32_t, BlockType> kBlockTypes{
    {2, {"q4_0", 32, 18}},       {6, {"q5_0", 32, 22}},    {8, {"q8_0", 32, 34}},
    {12, {"q4_k", 256, 144}},    {13, {"q5_k", 256, 176}}, {14, {"q6_k", 256, 210}},
    {39, {"gguf_mxfp4", 32, 17}}};

class GgufReader {
 public:
  explicit GgufReader(const std::filesystem::path& file)
      : stream_(file, std::ios::binary), size_(file_size(file)) {}

  uint64_t position() const { return position_; }

  // Moves past `count` things of `size` bytes, and reads them if there is a place for them.
  void advance(uint64_t count, uint64_t size, void* into = nullptr) {
    require(count, size);
    const auto bytes = static_cast<std::streamsize>(count * size);
    position_ += bytes;
    if (into != nullptr) {
      stream_.read(static_cast<char*>(into), bytes);
    } else {
      bytes < 4096 ? stream_.ignore(bytes) : stream_.seekg(bytes, std::ios::cur);
    }
    if (!stream_) throw UsageError("it cannot be read");
  }

  void require(uint64_t count, uint64_t size) const {
    if (count > (size_ - position_) / size)
      throw UsageError(fmt::format("it is cut short, or damaged: it ends after {} bytes", size_));
  }

  template <typename Number>
  Number number() {
    Number x = 0;
    advance(1, sizeof(x), &x);
    return x;
  }

  std::string name() {
    const auto length = number<uint64_t>();
    if (length > kLongestGgufName) throw UsageError("it is damaged: a name is too long");
    std::string text(length, '\0');
    advance(length, 1, text.data());
    return text;
  }

  void skip_values(uint32_t type, uint64_t count, int depth = 0) {
    if (type >= kValueSizes.size() || depth > kDeepestGgufArray)
      throw UsageError("it is damaged: its metadata has an unknown type");
    if (kValueSizes[type] > 0) return advance(count, kValueSizes[type]);
    require(count, sizeof(uint64_t));
    for (uint64_t n = 0; n < count; ++n) {
      const uint32_t inner = type == kTextValue ? 0 : number<uint32_t>();
      skip_values(inner, number<uint64_t>(), depth + 1);
    }
  }

 private:
  std::ifstream stream_;
  uint64_t size_;
  uint64_t position_ = 0;
};

struct GgufEntry {
  Shape shape;
  uint32_t type = 0;
  uint64_t offset = 0;
};

// Returns the alignment of the data.
uint64_t read_gguf_metadata(GgufReader& reader, uint64_t count) {
  uint64_t alignment = 32;
  for (uint64_t n = 0; n < count; ++n) {
    const std::string key = reader.name();
    const auto type = reader.number<uint32_t>();
    if (key == "general.alignment" && type == kUInt32Value) {
      alignment = reader.number<uint32_t>();
    } else {
      reader.skip_values(type, 1);
    }
  }
  if (!std::has_single_bit(alignment)) throw UsageError("its alignment is no power of two");
  return alignment;
}

GgufEntry read_gguf_entry(GgufReader& reader) {
  GgufEntry entry;
  const auto axes = reader.number<uint32_t>();
  if (axes < 1 || axes > kMostGgufAxes)
    throw UsageError(fmt::format("it is damaged: a tensor has {} axes", axes));
  for (uint32_t n = 0; n < axes; ++n)
    entry.shape.insert(entry.shape.begin(), reader.number<int64_t>());
  entry.type = reader.number<uint32_t>();
  entry.offset = reader.number<uint64_t>();
  return entry;
}

GgufTensor read_gguf_tensor(GgufReader& reader, const std::string& tensor) {
  reader.number<uint32_t>();
  if (const auto version = reader.number<uint32_t>(); version != 2 && version != 3)
    throw UsageError("only little-endian GGUF files of version 2 or 3 are read");
  const auto tensors = reader.number<uint64_t>();
  const uint64_t alignment = read_gguf_metadata(reader, reader.number<uint64_t>());
  std::map<std::string, GgufEntry> entries;
  Names names;
  for (uint64_t n = 0; n < tensors; ++n) {
    const std::string& name = names.emplace_back(reader.name());
    if (!entries.emplace(name, read_gguf_entry(reader)).second)
      throw UsageError(fmt::format("it has two tensors named \"{:.200}\"", name));
  }
  GgufEntry entry = entries.at(entries.contains(tensor) ? tensor : pick("tensor", tensor, names));
  const auto type = kBlockTypes.find(entry.type);
  if (type == kBlockTypes.end()) {
    throw UsageError(fmt::format(
        "\"{}\" has ggml's type {}; only Q4_0, Q8_0, Q4_K, Q5_K, Q6_K and MXFP4 are read", tensor,
        entry.type));
  }
  double elements = 1;
  for (const int64_t size : entry.shape) elements *= size < 1 ? reference::kInfinity : size;
  if (elements > HostTensor::kMaxElements || entry.shape.back() % type->second.values != 0) {
    throw UsageError(fmt::format("\"{}\" cannot be {} with the shape {}", tensor,
                                 type->second.format, to_string(entry.shape)));
  }
  entry.shape.back() = entry.shape.back() / type->second.values * type->second.bytes;
  GgufTensor found{type->second.format, {DType::kUInt8, entry.shape, {}}};
  reader.advance(-reader.position() % alignment, 1);
  reader.advance(entry.offset, 1);
  reader.require(found.blocks.size(), 1);
  found.blocks.bytes.resize(found.blocks.size());
  reader.advance(found.blocks.size(), 1, found.blocks.bytes.data());
  return found;
}

}  // namespace

bool is_gguf(const std::filesystem::path& file) {
  uint32_t magic = 0;
  std::ifstream(file, std::ios::binary).read(reinterpret_cast<char*>(&magic), sizeof(magic));
  return magic == kGgufMagic;
}

GgufTensor read_gguf(const std::filesystem::path& file, const std::string& tensor) {
  try {
    GgufReader reader(file);
    return read_gguf_tensor(reader, tensor);
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("{}: {}", file.string(), error.what()));
  }
}

}  // namespace guardbit::harness
