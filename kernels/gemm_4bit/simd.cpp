#include "kernels/gemm_4bit/simd.h"

#include <algorithm>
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

static_assert(kLanes >= 4, "a table of 16 codes must fit in four vectors");

using Integers = hn::RebindToSigned<Floats>;
constexpr Integers kIntegers;

HWY_INLINE float block_scale(const Packed& weight, int64_t block) {
  if (weight.absmax_8bit == nullptr) return weight.absmax[block];
  return weight.absmax_code[weight.absmax_8bit[block]] * weight.absmax[block / kNestedBlocksize] +
         weight.absmax_offset;
}

// The 16 values that one block can hold, in registers.
class BlockValues {
 public:
  HWY_INLINE BlockValues(const CodeTable& table, float scale) {
    HWY_UNROLL(4)
    for (int64_t i = 0; i < kParts; ++i) {
      parts_[i] = hn::Mul(load(table.data() + i * kLanes), hn::Set(kFloats, scale));
    }
  }

  // Decodes kLanes bytes.
  HWY_INLINE void decode(const uint8_t* bytes, Vector& even, Vector& odd) const {
    const auto pairs = hn::PromoteTo(kIntegers, hn::LoadU(hn::Rebind<uint8_t, Floats>(), bytes));
    even = look_up(hn::ShiftRight<4>(pairs));
    odd = look_up(hn::And(pairs, hn::Set(kIntegers, 15)));
  }

 private:
  static constexpr int64_t kParts = 16 / kLanes;

  template <class Codes>
  HWY_INLINE Vector look_up(Codes codes) const {
    if constexpr (kParts == 1) {
      return hn::TableLookupLanes(parts_[0], hn::IndicesFromVec(kFloats, codes));
    } else if constexpr (kParts == 2) {
      return hn::TwoTablesLookupLanes(kFloats, parts_[0], parts_[kParts - 1],
                                      hn::IndicesFromVec(kFloats, codes));
    } else {
      const auto seven = hn::Set(kIntegers, 7);
      const auto low = hn::IndicesFromVec(kFloats, hn::And(codes, seven));
      const Vector* parts = parts_;
      return hn::IfThenElse(hn::RebindMask(kFloats, hn::Gt(codes, seven)),
                            hn::TwoTablesLookupLanes(kFloats, parts[2], parts[3], low),
                            hn::TwoTablesLookupLanes(kFloats, parts[0], parts[1], low));
    }
  }

  Vector parts_[kParts];
};

void decode_4bit(const Packed& weight, Range elements, const Matrix& out, int64_t column) {
  constexpr int64_t kGroup = kSmallestBlocksize;
  const int block_shift = std::countr_zero(static_cast<uint64_t>(weight.blocksize));
  const CodeTable& table = code_table(weight.type);
  for (int64_t first = elements.begin; first < elements.end; first += kPiece) {
    const int64_t count = std::min(kPiece, elements.end - first);
    const uint8_t* bytes = weight.bytes + first / 2;
    uint8_t padded[kPiece / 2];
    if (count % kGroup != 0) {
      std::memset(padded, 0, sizeof(padded));
      bytes = static_cast<uint8_t*>(std::memcpy(padded, bytes, (count + 1) / 2));
    }
    HWY_ALIGN float decoded[kPiece];
    for (int64_t group = 0; group < count; group += kGroup) {
      const BlockValues values(table, block_scale(weight, (first + group) >> block_shift));
      for (int64_t i = group; i < group + kGroup; i += 2 * kLanes) {
        Vector even;
        Vector odd;
        values.decode(bytes + i / 2, even, odd);
        hn::StoreInterleaved2(even, odd, kFloats, decoded + i);
      }
    }
    narrow(decoded, out, 0, column + first - elements.begin, count);
  }
}

// Each output has its own two chains of sums, so its bits do not depend on kRows or on `columns`.
template <int kRows>
void multiply_rows(const Matrix& a, int64_t row, const Packed& weight, Range columns,
                   const Matrix& out) {
  const int64_t row_bytes = a.columns / 2;
  const int64_t block_bytes = weight.blocksize / 2;
  const int64_t row_blocks = row_bytes / block_bytes;
  const CodeTable& table = code_table(weight.type);
  const float* inputs = element<float>(a, row);
  for (int64_t column = columns.begin; column < columns.end; ++column) {
    const uint8_t* bytes = weight.bytes + column * row_bytes;
    Vector even_sums[kRows];
    Vector odd_sums[kRows];
    HWY_UNROLL(4)
    for (int r = 0; r < kRows; ++r) even_sums[r] = odd_sums[r] = hn::Zero(kFloats);
    for (int64_t block = 0; block < row_blocks; ++block) {
      const BlockValues values(table, block_scale(weight, column * row_blocks + block));
      for (int64_t i = block * block_bytes; i < (block + 1) * block_bytes; i += kLanes) {
        Vector even;
        Vector odd;
        values.decode(bytes + i, even, odd);
        HWY_UNROLL(4)
        for (int r = 0; r < kRows; ++r) {
          const float* input = inputs + r * a.row_stride + i;
          even_sums[r] = hn::MulAdd(even, load(input), even_sums[r]);
          odd_sums[r] = hn::MulAdd(odd, load(input + row_bytes), odd_sums[r]);
        }
      }
    }
    HWY_UNROLL(4)
    for (int r = 0; r < kRows; ++r) {
      *element<float>(out, row + r, column) =
          hn::ReduceSum(kFloats, hn::Add(even_sums[r], odd_sums[r]));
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
