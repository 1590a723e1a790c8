// Reading a tensor's values in bulk, with no float64 copy of the whole.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "harness/tensors/host_tensor.h"
#include "reference/execution/parallel.h"

namespace guardbit::harness {

/// The elements first, first + step, ... of a tensor.
void read_values(const HostTensor& tensor, int64_t first, int64_t step, std::span<double> values);

inline constexpr int64_t kPieceSize = 4096;

constexpr int64_t piece_count(int64_t elements) {
  return reference::divide_up(elements, kPieceSize);
}

/// Calls visit(first, values) for each piece of a tensor, on several threads if it is large.
template <typename Visit>
void for_each_piece(const HostTensor& tensor, Visit visit) {
  const int64_t size = tensor.size();
  reference::parallel_for(piece_count(size), 4 * size, [&](int64_t piece) {
    std::array<double, kPieceSize> memory;  // NOLINT(*-member-init): it is filled at once.
    const int64_t first = piece * kPieceSize;
    const std::span values = std::span(memory).first(std::min(kPieceSize, size - first));
    read_values(tensor, first, 1, values);
    visit(first, values);
  });
}

/// The positions, in order, at which matches(position, value).
template <typename Matches>
reference::Indices positions_where(const HostTensor& tensor, Matches matches) {
  std::vector<reference::Indices> found(piece_count(tensor.size()));
  for_each_piece(tensor, [&](int64_t first, std::span<const double> values) {
    for (int64_t k = 0; k < std::ssize(values); ++k) {
      if (matches(first + k, values[k])) found[first / kPieceSize].push_back(first + k);
    }
  });
  reference::Indices all;
  for (const reference::Indices& some : found) all.insert(all.end(), some.begin(), some.end());
  return all;
}

bool same_bytes(const HostTensor& a, const HostTensor& b);

/// first, first + 1, ... before last.
reference::Indices rows_between(int64_t first, int64_t last);

/// tensor[rows], along the first axis.
HostTensor take_rows(const HostTensor& tensor, const reference::Indices& rows);

}  // namespace guardbit::harness
