#include "kernels/io/safetensors.h"

#include <fstream>
#include <iterator>

#include "tests/kernels/support.h"

namespace guardbit::test {
namespace {

std::string length_prefix(uint64_t length) {
  return {reinterpret_cast<const char*>(&length), sizeof(length)};
}

std::string file_with(const std::string& header, const std::string& data = "") {
  return length_prefix(header.size()) + header + data;
}

std::string entry(const std::string& dtype, const std::string& shape, const std::string& offsets) {
  return R"({"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
}

}  // namespace

TEST_CASE("safetensors keeps tensors of any layout, and metadata") {
  const TemporaryFolder folder;
  TensorFile file;
  file.metadata = {{"blocksize", "64"}, {"brackets \\\"", std::string(100, '[')}};
  file.tensors = {{"bytes", integers(0, 256, {3}).to(at::kByte)},
                  {"empty", at::ones({0, 3})},
                  {"ids", integers(-9, 9, {2, 2})},
                  {"mask", normal({5}).gt(0)},
                  {"scalar", normal({}, at::kDouble)},
                  {"strided", scattered(normal({3, 5}, at::kHalf))},
                  {"transposed", normal({3, 5}, at::kBFloat16).t()}};
  write_safetensors(folder.path() / "file", file);
  const TensorFile read = read_safetensors(folder.path() / "file");
  CHECK(read.metadata == file.metadata);
  CHECK(read.tensors.size() == file.tensors.size());
  for (const auto& [name, tensor] : file.tensors) CHECK(same_bits(read.tensors.at(name), tensor));
}

TEST_CASE("safetensors has the published byte layout") {
  const TemporaryFolder folder;
  const std::string header = R"({"x":{"data_offsets":[0,4],"dtype":"I16","shape":[2]}}  )";
  const std::string bytes = file_with(header, std::string("\x01\x02\xFF\xFF", 4));
  const TensorFile file = read_safetensors(folder.write("given", bytes));
  CHECK(file.tensors.at("x").equal(at::tensor({513, -1}).to(at::kShort)));
  write_safetensors(folder.path() / "written", file);
  std::ifstream written(folder.path() / "written", std::ios::binary);
  CHECK(std::string(std::istreambuf_iterator<char>(written), {}) == bytes);
}

TEST_CASE("safetensors holds one copy of what it reads, and none of what it writes") {
  const TemporaryFolder folder;
  const TensorFile file{{{"a", at::ones({1024})}, {"b", at::ones({1024})}}, {}};
  CHECK(peak_bytes([&] { write_safetensors(folder.path() / "file", file); }) == 0);
  CHECK(peak_bytes([&] { read_safetensors(folder.path() / "file"); }) == 8192);
}

TEST_CASE("a malformed safetensors file is refused by name, before any tensor is allocated") {
  const TemporaryFolder folder;
  const auto refused = [&](const std::string& bytes, const char* cause) {
    const std::filesystem::path path = folder.write("bad", bytes);
    const int64_t peak = peak_bytes([&] {
      CHECK_THROWS_WITH(read_safetensors(path),
                        ContainsSubstring(path.string()) && ContainsSubstring(cause));
    });
    CHECK(peak == 0);
  };
  const auto one = [](const std::string& tensor) {
    return file_with(R"({"x":)" + tensor + "}", "12345678");
  };
  const std::string good = entry("F32", "[2]", "[0,8]");
  for (size_t size = 0; size < one(good).size(); ++size) {
    refused(one(good).substr(0, size), "truncated");
  }
  refused(one(good) + "9", "describes 8 bytes of data, and the file holds 9");
  refused(length_prefix(~uint64_t{0}), "it is not safetensors");
  refused("version https://git-lfs.github.com/spec/v1\n", "it is a Git LFS pointer");
  refused(file_with("{"), "JSON is not valid");
  refused(file_with("[]"), "must be an object");
  refused(file_with(std::string(100000, '[')), "nested more than");
  refused(file_with(R"({"__metadata__":{"a":1}})"), "__metadata__");
  refused(one("7"), "tensor \"x\": \"shape\" is missing");
  refused(one(entry("F7", "[2]", "[0,8]")), "dtype \"F7\"");
  refused(one(entry("F32", "[-2]", "[0,8]")), "whole numbers, got [-2]");
  refused(one(entry("F32", "[2.5]", "[0,8]")), "whole numbers");
  refused(one(entry("F32", "[3]", "[0,8]")), "need 12 bytes");
  refused(one(entry("F32", "[2]", "[8,0]")), "end before they begin");
  refused(one(entry("F32", "[2]", "[8]")), "[begin, end]");
  refused(one(entry("F32", "[4294967296,4294967296]", "[0,0]")), "too large");
  refused(one(entry("U8", "[1000000000000]", "[0,1000000000000]")), "truncated");
  refused(one(good + R"(,"y":)" + good), "no gap or overlap");
  CHECK_THROWS_WITH(read_safetensors(folder.path()), ContainsSubstring("it is not a file"));
  CHECK_THROWS_WITH(read_safetensors(folder.path() / "absent"), ContainsSubstring("no such file"));
}

TEST_CASE("write_safetensors reports what it cannot write") {
  const TemporaryFolder folder;
  CHECK_THROWS_WITH(write_safetensors(folder.path() / "absent" / "file", {}),
                    ContainsSubstring("cannot be created"));
  const TensorFile complex{{{"z", at::ones({1}, at::kComplexDouble)}}, {}};
  CHECK_THROWS_WITH(write_safetensors(folder.path() / "file", complex),
                    ContainsSubstring("\"z\" has dtype complex128"));
  CHECK(std::filesystem::is_empty(folder.path()));
}

}  // namespace guardbit::test
