// The families of explanations, one to a file. explain.cpp says in which order they are tried.
#pragma once

#include "harness/causes/hypotheses.h"

namespace guardbit::harness::causes {

/// Where the wrong elements lie.
std::string locate(const Inquiry& inquiry);
/// Whether an element belongs to a line for which a mask leaves nothing.
bool is_masked(const Inquiry& inquiry, const Output& output, int64_t index);

// calls.cpp: the fault is in how the kernel is called, or in the memory that it is given.
Verdict test_autocast(Inquiry& inquiry);
Verdict test_layout(Inquiry& inquiry);
Verdict test_unwritten(Inquiry& inquiry);
Verdict test_stale(Inquiry& inquiry);

// rounding.cpp: the values are right until their last rounding.
Verdict test_last_rounding(Inquiry& inquiry);
Verdict test_inner_truncation(Inquiry& inquiry);

// arguments.cpp and tails.cpp: the kernel is right for other inputs than it was given.
Suspects argument_suspects(Inquiry& inquiry);
Verdict test_scalar_zero(Inquiry& inquiry);
Suspects tail_suspects(Inquiry& inquiry);

// outputs.cpp: the right results were changed or moved.
Suspects scale_suspects(Inquiry& inquiry);
Verdict test_zeros(Inquiry& inquiry);
Verdict test_misplaced(Inquiry& inquiry);

// range.cpp and special.cpp: some values are too large, too small or not numbers.
Verdict test_overflow(Inquiry& inquiry);
Verdict test_underflow(Inquiry& inquiry);
Verdict test_masked_rows(Inquiry& inquiry);
Verdict test_special_values(Inquiry& inquiry);

// narrow.cpp: too few bits are kept.
Suspects narrow_suspects(Inquiry& inquiry);
Verdict test_accumulator(Inquiry& inquiry);

/// The lengths to which an axis is cut if its last tile is dropped, each with the words for it.
std::vector<std::pair<int64_t, std::string>> dropped_tails(const std::string& axis, int64_t size);
/// The lengths to which an axis is padded if its last tile is taken for a whole one.
Indices padded_lengths(int64_t size);

/// A stand-in for the sum along the last axis.
using Sum = std::function<Array(const Array& terms)>;
/// For an op that divides by a sum: the kernels that leave out its last terms, or keep it in 16
/// bits. `with_sum` gives the op's formula around such a sum.
Suspects sum_suspects(const Inquiry& inquiry, const std::string& axis, const std::string& sum_name,
                      const std::function<Formula(Sum)>& with_sum);

}  // namespace guardbit::harness::causes
