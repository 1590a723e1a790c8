// The format: a magic string, a version, a length, a Python dict of that length, then the data.
#include "harness/tensors/npy.h"

#include <fmt/format.h>
#include <algorithm>
#include <fstream>
#include <regex>

#include "harness/base/names.h"
#include "kernels/io/other_formats.h"

namespace guardbit::harness {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
// A header that describes a plain array of NumPy's 64 axes at most is shorter.
constexpr uint32_t kLongestHeader = 4096;

// Raw bytes are how C++ and ml_dtypes save bfloat16 and e4m3.
const std::map<std::string, DType> kDescriptions{
    {"f8", DType::kFloat64},  {"f4", DType::kFloat32},    {"f2", DType::kFloat16},
    {"V2", DType::kBFloat16}, {"i8", DType::kInt64},      {"i4", DType::kInt32},
    {"u1", DType::kUInt8},    {"b1", DType::kBool},       {"i2", DType::kInt16},
    {"i1", DType::kInt8},     {"V1", DType::kFloat8E4M3}, {"f1", DType::kFloat8E5M2}};

void read_bytes(std::istream& in, void* to, size_t count) {
  if (!in.read(static_cast<char*>(to), static_cast<std::streamsize>(count)))
    throw UsageError("it is truncated");
}

std::string read_header(std::istream& in) {
  std::string start(kMagic.size() + 2, '\0');
  read_bytes(in, start.data(), start.size());
  if (!start.starts_with(kMagic)) throw UsageError("it is not a .npy file");
  const int version = static_cast<uint8_t>(start[kMagic.size()]);
  if (version < 1 || version > 3)
    throw UsageError(fmt::format("its version {} is unknown", version));
  uint32_t length = 0;
  read_bytes(in, &length, version == 1 ? 2 : 4);
  if (length > kLongestHeader)
    throw UsageError(fmt::format("its header would be {} bytes long", length));
  std::string header(length, '\0');
  read_bytes(in, header.data(), length);
  return header;
}

std::string field(const std::string& header, const std::string& key, const std::string& value) {
  std::smatch found;
  if (!std::regex_search(header, found, std::regex("['\"]" + key + "['\"] *: *" + value)))
    throw UsageError(fmt::format("its header has no valid \"{}\"", key));
  return found[1];
}

Shape parse_shape(const std::string& sizes) {
  Shape shape;
  double elements = 1;
  const std::regex number("\\d+");
  for (std::sregex_iterator it(sizes.begin(), sizes.end(), number), end; it != end; ++it) {
    const double size = std::strtod(it->str().c_str(), nullptr);
    elements *= std::max(size, 1.0);
    if (elements > HostTensor::kMaxElements) {
      throw UsageError(
          fmt::format("its shape is past the limit of {} elements", HostTensor::kMaxElements));
    }
    shape.push_back(static_cast<int64_t>(size));
  }
  return shape;
}

// From an order in which the first axis varies fastest.
void make_row_major(HostTensor& tensor) {
  const HostTensor source = tensor;
  const size_t width = size_of(tensor.dtype);
  for (int64_t i = 0, count = tensor.size(); i < count; ++i) {
    int64_t from = 0;
    int64_t rest = i;
    for (auto size = tensor.shape.rbegin(); size != tensor.shape.rend(); rest /= *size++)
      from = from * *size + rest % *size;
    std::ranges::copy(source.element_bytes(from), &tensor.bytes[i * width]);
  }
}

HostTensor read_file(const std::filesystem::path& file) {
  std::ifstream in(file, std::ios::binary);
  if (!in || !is_regular_file(file)) throw UsageError("it cannot be opened as a file");
  if (const std::optional<std::string> advice = other_format_of(file)) throw UsageError(*advice);
  const std::string header = read_header(in);
  std::string description = field(header, "descr", "['\"]([^'\"]{1,20})['\"]");
  const bool big_endian = description[0] == '>';
  description.erase(0, description.find_first_not_of("<>|="));
  if (description == "u2" || description == "i2") description = "V2";
  if (!kDescriptions.contains(description))
    throw UsageError(fmt::format("no op takes its dtype \"{}\"", description));

  HostTensor tensor{
      kDescriptions.at(description), parse_shape(field(header, "shape", R"(\(([\d, ]*)\))")), {}};
  const size_t width = size_of(tensor.dtype);
  const uint64_t held = file_size(file) - static_cast<uint64_t>(in.tellg());
  if (const uint64_t needed = tensor.size() * width; held != needed) {
    throw UsageError(fmt::format("{}the header describes {} bytes of data, and the file holds {}",
                                 held < needed ? "it is truncated: " : "", needed, held));
  }
  tensor.bytes.resize(held);
  read_bytes(in, tensor.bytes.data(), held);
  for (size_t i = 0; big_endian && i < held; i += width)
    std::reverse(tensor.bytes.begin() + i, tensor.bytes.begin() + i + width);
  if (field(header, "fortran_order", "(True|False)") == "True") make_row_major(tensor);
  return tensor;
}

}  // namespace

bool is_npy(const std::filesystem::path& file) {
  return lowercase(file.extension().string()) == ".npy";
}

HostTensor read_npy(const std::filesystem::path& file) {
  try {
    return read_file(file);
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("cannot read {}: {}", file.string(), error.what()));
  }
}

}  // namespace guardbit::harness
