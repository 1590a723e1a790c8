// Where the entries of a matrix lie in its storage.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "reference/array.h"

namespace guardbit::reference {

/// In every layout there is, the place of an entry is a row's part plus a column's.
struct Places {
  Indices of_row;
  Indices of_column;

  Places() = default;
  Places(int64_t rows, int64_t columns, const std::function<int64_t(int64_t, int64_t)>& place)
      : of_row(rows), of_column(columns) {
    for (int64_t i = 0; i < rows; ++i) of_row[i] = place(i, 0);
    for (int64_t j = 0; j < columns; ++j) of_column[j] = place(0, j) - place(0, 0);
  }

  int64_t operator()(int64_t row, int64_t column) const { return of_row[row] + of_column[column]; }
};

/// Up to 8 bits for each entry, whose place counts bits.
struct Field {
  Places places;
  int bits = 0;

  int read(std::span<const uint8_t> bytes, int64_t row, int64_t column) const {
    const int64_t at = places(row, column);
    int both = bytes[at >> 3];
    if ((at & 7) + bits > 8) both |= bytes[(at >> 3) + 1] << 8;
    return both >> (at & 7) & ((1 << bits) - 1);
  }

  /// Into bits that are still 0.
  void write(std::span<uint8_t> bytes, int64_t row, int64_t column, int code) const {
    const int64_t at = places(row, column);
    const int both = (code & ((1 << bits) - 1)) << (at & 7);
    bytes[at >> 3] |= both & 0xFF;
    if (both > 0xFF) bytes[(at >> 3) + 1] |= both >> 8;
  }
};

/// A quicker reader of one row from some column on, for entries that do not straddle bytes.
class LineOfField {
 public:
  LineOfField(const Field& field, std::span<const uint8_t> bytes, int64_t row, int64_t first)
      : bytes_(bytes.data()),
        start_(field.places.of_row[row]),
        places_(field.places.of_column.data() + first),
        mask_((1 << field.bits) - 1) {}

  int operator[](int64_t k) const {
    const int64_t at = start_ + places_[k];
    return bytes_[at >> 3] >> (at & 7) & mask_;
  }

 private:
  const uint8_t* bytes_;
  int64_t start_;
  const int64_t* places_;
  int mask_;
};

}  // namespace guardbit::reference
