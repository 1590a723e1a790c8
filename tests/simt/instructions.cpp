#include "tests/simt/instructions.h"

#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include <bit>
#include <cstring>

namespace guardbit::simt {
namespace {

using cuda::kWarpSize;
using Line = std::array<float, 16>;

/// Sums exactly enough, then rounds to nearest. Real tensor cores truncate instead.
float add_products(float sum, const Line& a, const Line& b) {
  double total = sum;
  for (size_t k = 0; k < a.size(); ++k) total += static_cast<double>(a[k]) * b[k];
  return static_cast<float>(total);
}

/// Element `i` of a fragment that starts at word `first`; elements go from low bits to high.
float element(Format format, const Registers& words, int first, int i) {
  return decode(format, words[first + i / 2] >> (16 * (i % 2)));
}

// "Matrix Fragments for mma.m16n8k16 with floating point type".
void mma(Format format, const WarpRegisters& in, WarpRegisters& out) {
  std::array<Line, 16> a_rows;
  std::array<Line, 8> b_columns;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const int group = lane >> 2;
    const int in_group = lane % 4;
    for (int i = 0; i < 8; ++i) {
      const int row = i < 2 || (i >= 4 && i < 6) ? group : group + 8;
      a_rows[row][in_group * 2 + (i & 1) + (i >= 4 ? 8 : 0)] = element(format, in[lane], 0, i);
    }
    for (int i = 0; i < 4; ++i) {
      b_columns[group][in_group * 2 + (i & 1) + (i >= 2 ? 8 : 0)] = element(format, in[lane], 4, i);
    }
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int i = 0; i < 4; ++i) {
      const int row = (lane >> 2) + (i >= 2 ? 8 : 0);
      const int column = lane % 4 * 2 + (i & 1);
      out[lane][i] = std::bit_cast<uint32_t>(
          add_products(std::bit_cast<float>(in[lane][6 + i]), a_rows[row], b_columns[column]));
    }
  }
}

// "Matrix Descriptor Format". With the 128-byte swizzle, eight lines lie 128 bytes apart and the
// next eight follow at the stride offset; then bits 7 to 9 of an address are xored into bits 4
// to 6.
Line read_line(Format format, uint64_t descriptor, int line) {
  require(descriptor >> 62 == 1, "only the 128-byte swizzle is emulated");
  const uint64_t start = (descriptor & 0x3FFF) << 4;
  const uint64_t stride = (descriptor >> 32 & 0x3FFF) << 4;
  Line values;
  for (int half = 0; half < 2; ++half) {
    const uint64_t address = start + line / 8 * stride + line % 8 * 128 + 16 * half;
    const std::byte* source = shared_bytes() + (address ^ ((address >> 7 & 7) << 4));
    std::array<uint16_t, 8> bits;
    require_shared(source, sizeof(bits));
    std::memcpy(bits.data(), source, sizeof(bits));
    for (int k = 0; k < 8; ++k) values[8 * half + k] = decode(format, bits[k]);
  }
  return values;
}

}  // namespace

float decode(Format format, uint16_t bits) {
  if (format == Format::kF16) return std::bit_cast<c10::Half>(bits);
  return std::bit_cast<c10::BFloat16>(bits);
}

uint16_t encode(Format format, float value) {
  return format == Format::kF16 ? c10::Half(value).x : c10::BFloat16(value).x;
}

void shuffle(const WarpRegisters& in, WarpRegisters& out) {
  for (int lane = 0; lane < kWarpSize; ++lane) out[lane][0] = in[in[lane][1] % kWarpSize][0];
}

// Lanes 8m to 8m + 7 give the rows of matrix m, and four consecutive lanes receive each row.
void load_matrices(const WarpRegisters& in, WarpRegisters& out) {
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      const std::byte* row = shared_bytes() + in[8 * matrix + lane / 4][0];
      std::memcpy(&out[lane][matrix], row + 4 * (lane % 4), 4);
    }
  }
}

void mma_bf16(const WarpRegisters& in, WarpRegisters& out) { mma(Format::kBf16, in, out); }
void mma_f16(const WarpRegisters& in, WarpRegisters& out) { mma(Format::kF16, in, out); }

// Each warp of the four has 16 rows of D, and each 8 columns of those lie as in mma.
void wgmma(Format format, int n, int thread, float* d, uint64_t a, uint64_t b) {
  const int row = thread % 128 / kWarpSize * 16 + thread % kWarpSize / 4;
  const Line upper = read_line(format, a, row);
  const Line lower = read_line(format, a, row + 8);
  for (int tile = 0; tile < n / 8; ++tile) {
    for (int i = 0; i < 2; ++i) {
      const Line column = read_line(format, b, 8 * tile + thread % 4 * 2 + i);
      d[4 * tile + i] = add_products(d[4 * tile + i], upper, column);
      d[4 * tile + 2 + i] = add_products(d[4 * tile + 2 + i], lower, column);
    }
  }
}

}  // namespace guardbit::simt
