// The families of explanations, one to a file. explain.cpp says in which order they are tried.
#pragma once

#include "harness/causes/hypotheses.h"

namespace guardbit::harness::causes {

/// Where the wrong elements lie.
std::string locate(const Analysis& analysis);
/// Whether an element belongs to a line for which a mask leaves nothing.
bool is_masked(const Analysis& analysis, const Output& output, int64_t index);

// calls.cpp: the fault is in how the kernel is called, or in the memory that it is given.
Explanation test_autocast(Analysis& analysis);
Explanation test_layout(Analysis& analysis);
Explanation test_unwritten(Analysis& analysis);
Explanation test_stale(Analysis& analysis);

// rounding.cpp: the values are right until their last rounding.
Explanation test_last_rounding(Analysis& analysis);
Explanation test_inner_truncation(Analysis& analysis);

// arguments.cpp and tails.cpp: the kernel is right for other inputs than it was given.
Hypotheses argument_hypotheses(Analysis& analysis);
Explanation test_scalar_zero(Analysis& analysis);
Hypotheses tail_hypotheses(Analysis& analysis);

// outputs.cpp: the right results were changed or moved.
Hypotheses scale_hypotheses(Analysis& analysis);
Explanation test_zeros(Analysis& analysis);
Explanation test_misplaced(Analysis& analysis);

// range.cpp and special.cpp: some values are too large, too small or not numbers.
Explanation test_overflow(Analysis& analysis);
Explanation test_underflow(Analysis& analysis);
Explanation test_masked_rows(Analysis& analysis);
Explanation test_special_values(Analysis& analysis);

// narrow.cpp: too few bits are kept.
Hypotheses narrow_hypotheses(Analysis& analysis);
Explanation test_accumulator(Analysis& analysis);

/// The lengths to which an axis is cut if its last tile is dropped, each with the words for it.
std::vector<std::pair<int64_t, std::string>> dropped_tails(const std::string& axis, int64_t size);
/// The lengths to which an axis is padded if its last tile is taken for a whole one.
Indices padded_lengths(int64_t size);

/// A stand-in for the sum along the last axis.
using Sum = std::function<Array(const Array& terms)>;
/// For an op that divides by a sum: the kernels that leave out its last terms, or keep it in 16
/// bits. `with_sum` gives the op's formula around such a sum.
Hypotheses sum_hypotheses(const Analysis& analysis, const std::string& axis,
                          const std::string& sum_name, const std::function<Formula(Sum)>& with_sum);

}  // namespace guardbit::harness::causes
