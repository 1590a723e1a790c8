#include "kernels/gemm_4bit/simd.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "kernels/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm_4bit/simd.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "kernels/simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace guardbit::simd::HWY_NAMESPACE {
namespace {

static_assert(kLanes >= 4, "the decoder needs vectors of 128 bits or more");

using Integers = hn::RebindToSigned<Floats>;
constexpr Integers kIntegers;

HWY_INLINE float block_scale(const Packed& weight, int64_t block) {
  if (weight.absmax_8bit == nullptr) return weight.absmax[block];
  return weight.absmax_code[weight.absmax_8bit[block]] * weight.absmax[block / kNestedBlocksize] +
         weight.absmax_offset;
}

// A group of elements lies within one block, and its codes fill 128 bits.
constexpr int64_t kGroup = kSmallestBlocksize;
constexpr int64_t kGroupVectors = kGroup / kLanes;

// Turns each 16-bit lane that holds one packed byte into two bytes: its high code, then its low
// one.
template <class Words>
HWY_INLINE auto split_codes(Words words, hn::Vec<Words> bytes) {
  return hn::BitCast(hn::Repartition<uint8_t, Words>(),
                     hn::ShiftRight<4>(hn::Mul(bytes, hn::Set(words, 0x1001))));
}

#if HWY_MAX_BYTES >= 64

// Looks codes up in a table that fits in one vector.
class Decoder {
 public:
  explicit Decoder(QuantType type) : table_(load(code_table(type).data())) {}

  HWY_INLINE void decode(const uint8_t* group, Vector (&values)[kGroupVectors]) const {
    const hn::Full128<uint16_t> words;
    HWY_UNROLL(2)
    for (int64_t i = 0; i < kGroupVectors; ++i) {
      const auto bytes = hn::PromoteTo(words, hn::LoadU(hn::Full64<uint8_t>(), group + 8 * i));
      const auto codes = hn::PromoteTo(kIntegers, split_codes(words, bytes));
      values[i] = hn::TableLookupLanes(table_, hn::IndicesFromVec(kFloats, codes));
    }
  }

 private:
  Vector table_;
};

#else

// Looks up the four bytes of a value apart, with byte shuffles, and interleaves them.
class Decoder {
 public:
  explicit Decoder(QuantType type) {
    const auto table = std::bit_cast<std::array<uint8_t, sizeof(CodeTable)> >(code_table(type));
    for (int byte = 0; byte < 4; ++byte) {
      HWY_ALIGN uint8_t plane[16];
      for (int code = 0; code < 16; ++code) plane[code] = table[4 * code + byte];
      planes_[byte] = hn::LoadDup128(kBytes, plane);
    }
  }

  HWY_INLINE void decode(const uint8_t* group, Vector (&values)[kGroupVectors]) const {
    const auto packed = hn::LoadDup128(kBytes, group);
    HWY_UNROLL(2)
    for (int64_t i = 0; i < kGroupVectors; i += 4) {
      const auto spread = hn::TableLookupBytesOr0(packed, hn::LoadU(kBytes, &kSpread[i * kLanes]));
      const auto codes = split_codes(kWords, hn::BitCast(kWords, spread));
      const auto byte0 = hn::TableLookupBytes(planes_[0], codes);
      const auto byte1 = hn::TableLookupBytes(planes_[1], codes);
      const auto byte2 = hn::TableLookupBytes(planes_[2], codes);
      const auto byte3 = hn::TableLookupBytes(planes_[3], codes);
      join(hn::ZipLower(kWords, byte0, byte1), hn::ZipLower(kWords, byte2, byte3), values + i);
      join(hn::ZipUpper(kWords, byte0, byte1), hn::ZipUpper(kWords, byte2, byte3), values + i + 2);
    }
  }

 private:
  using Bytes = hn::Repartition<uint8_t, Floats>;
  using Words = hn::Repartition<uint16_t, Floats>;
  static constexpr Bytes kBytes{};
  static constexpr Words kWords{};

  // Which packed byte goes to each 16-bit lane. Interleaving works within 128 bits, and this order
  // makes up for it, so that the values come out in theirs.
  static constexpr std::array<uint8_t, kGroup> kSpread = [] {
    constexpr uint8_t kZero = 0x80;
    std::array<uint8_t, kGroup> from{};
    for (int64_t element = 0; element < kGroup; ++element) {
      const int64_t vector = element / kLanes;
      const int64_t lane = element % kLanes;
      const int64_t place = vector / 4 * 4 * kLanes + lane / 4 * 16 + vector % 4 * 4 + lane % 4;
      from[place] = element % 2 == 0 ? element / 2 : kZero;
    }
    return from;
  }();

  static HWY_INLINE void join(hn::Vec<Words> low, hn::Vec<Words> high, Vector* values) {
    const hn::RebindToUnsigned<Floats> bits;
    values[0] = hn::BitCast(kFloats, hn::ZipLower(bits, low, high));
    values[1] = hn::BitCast(kFloats, hn::ZipUpper(bits, low, high));
  }

  hn::Vec<Bytes> planes_[4];
};

#endif

void decode_4bit(const Packed& weight, Range elements, const Matrix& out, int64_t column) {
  const int block_shift = std::countr_zero(static_cast<uint64_t>(weight.blocksize));
  const Decoder decoder(weight.type);
  for (int64_t first = elements.begin; first < elements.end; first += kPiece) {
    const int64_t count = std::min(kPiece, elements.end - first);
    const uint8_t* bytes = weight.bytes + first / 2;
    uint8_t padded[kPiece / 2];
    if (count % kGroup != 0) {
      std::memset(padded, 0, sizeof(padded));
      bytes = static_cast<uint8_t*>(std::memcpy(padded, bytes, (count + 1) / 2));
    }
    HWY_ALIGN float decoded[kPiece];
    for (int64_t k = 0; k < count; k += kGroup) {
      const Vector scale = hn::Set(kFloats, block_scale(weight, (first + k) >> block_shift));
      Vector values[kGroupVectors];
      decoder.decode(bytes + k / 2, values);
      HWY_UNROLL(8)
      for (int64_t i = 0; i < kGroupVectors; ++i) {
        store(hn::Mul(values[i], scale), decoded + k + i * kLanes);
      }
    }
    narrow(decoded, out, 0, column + first - elements.begin, count);
  }
}

// Each output has its own two chains of sums, so its bits do not depend on kRows or on `columns`.
template <int kRows>
void multiply_rows(const Matrix& a, int64_t row, const Packed& weight, Range columns,
                   const Matrix& out) {
  const int64_t row_blocks = a.columns / weight.blocksize;
  const Decoder decoder(weight.type);
  for (int64_t column = columns.begin; column < columns.end; ++column) {
    const uint8_t* bytes = weight.bytes + column * a.columns / 2;
    const float* inputs = element<float>(a, row);
    Vector sums[kRows][2];
    HWY_UNROLL(4)
    for (int r = 0; r < kRows; ++r) sums[r][0] = sums[r][1] = hn::Zero(kFloats);
    for (int64_t block = column * row_blocks; block < (column + 1) * row_blocks; ++block) {
      const Vector scale = hn::Set(kFloats, block_scale(weight, block));
      for (int64_t k = 0; k < weight.blocksize; k += kGroup, bytes += kGroup / 2) {
        Vector values[kGroupVectors];
        decoder.decode(bytes, values);
        HWY_UNROLL(8)
        for (int64_t i = 0; i < kGroupVectors; ++i, inputs += kLanes) {
          const Vector w = hn::Mul(values[i], scale);
          HWY_UNROLL(4)
          for (int r = 0; r < kRows; ++r) {
            sums[r][i % 2] = hn::MulAdd(w, load(inputs + r * a.row_stride), sums[r][i % 2]);
          }
        }
      }
    }
    HWY_UNROLL(4)
    for (int r = 0; r < kRows; ++r) {
      *element<float>(out, row + r, column) =
          hn::ReduceSum(kFloats, hn::Add(sums[r][0], sums[r][1]));
    }
  }
}

void multiply_4bit(const Matrix& a, const Packed& weight, Range columns, const Matrix& out) {
  constexpr int64_t kTileRows = 4;
  // Few enough weight rows to stay in cache while the tiles of `a` pass over them.
  constexpr int64_t kPanel = 32;
  constexpr decltype(&multiply_rows<1>) kByRows[kTileRows] = {multiply_rows<1>, multiply_rows<2>,
                                                              multiply_rows<3>, multiply_rows<4>};
  for (int64_t first = columns.begin; first < columns.end; first += kPanel) {
    const Range panel{first, std::min(first + kPanel, columns.end)};
    for (int64_t row = 0; row < a.rows; row += kTileRows) {
      kByRows[std::min(kTileRows, a.rows - row) - 1](a, row, weight, panel, out);
    }
  }
}

// NaN if any value is.
float largest_magnitude(const float* values, int64_t count) {
  // Without their signs, floats order as their bits do, with NaN on top.
  auto largest = hn::Zero(kIntegers);
  for (int64_t i = 0; i < count; i += kLanes) {
    largest = hn::Max(largest, hn::BitCast(kIntegers, hn::Abs(load(values + i))));
  }
  return std::bit_cast<float>(hn::ReduceMax(kIntegers, largest));
}

void encode_4bit(const Matrix& w, QuantType type, int64_t blocksize, Range blocks, uint8_t* bytes,
                 float* absmax) {
  const Quantizer rule = quantizer(type);
  for (int64_t block = blocks.begin; block < blocks.end; ++block) {
    const int64_t first = block * blocksize;
    const int64_t count = std::min(blocksize, w.columns - first);
    HWY_ALIGN float values[kLargestBlocksize];
    for (int64_t i = 0; i < count; i += kPiece) {
      widen(w, 0, first + i, std::min(kPiece, count - i), values + i);
    }
    const float largest = largest_magnitude(values, count);
    const float scale = std::max(largest, kSmallestScale);
    const bool whole = count == blocksize;
    absmax[block] = whole ? largest : scale;

    HWY_ALIGN int32_t ranks[kLargestBlocksize];
    for (int64_t i = 0; i < count; i += kLanes) {
      const Vector scaled = whole ? hn::Mul(load(values + i), hn::Set(kFloats, 1 / scale))
                                  : hn::Div(load(values + i), hn::Set(kFloats, scale));
      auto rank = hn::Set(kIntegers, 15);
      for (const float midpoint : rule.midpoints) {
        const auto below = hn::RebindMask(kIntegers, hn::Le(scaled, hn::Set(kFloats, midpoint)));
        rank = hn::Add(rank, hn::VecFromMask(kIntegers, below));  // A true lane is -1.
      }
      hn::Store(rank, kIntegers, ranks + i);
    }
    constexpr int32_t kRankOfZero = 7;
    for (int64_t i = 0; i < count; i += 2) {
      const int32_t odd = i + 1 < count ? ranks[i + 1] : kRankOfZero;
      bytes[(first + i) / 2] = rule.codes[ranks[i]] << 4 | rule.codes[odd];
    }
  }
}

}  // namespace
}  // namespace guardbit::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace guardbit::simd {

HWY_EXPORT(decode_4bit);
HWY_EXPORT(multiply_4bit);
HWY_EXPORT(encode_4bit);

void decode_4bit(const Packed& weight, Range elements, const Matrix& out, int64_t column) {
  HWY_DYNAMIC_DISPATCH(decode_4bit)(weight, elements, out, column);
}

void multiply_4bit(const Matrix& a, const Packed& weight, Range columns, const Matrix& out) {
  HWY_DYNAMIC_DISPATCH(multiply_4bit)(a, weight, columns, out);
}

void encode_4bit(const Matrix& w, QuantType type, int64_t blocksize, Range blocks, uint8_t* bytes,
                 float* absmax) {
  HWY_DYNAMIC_DISPATCH(encode_4bit)(w, type, blocksize, blocks, bytes, absmax);
}

}  // namespace guardbit::simd
#endif
