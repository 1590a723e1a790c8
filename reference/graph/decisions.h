// Comparisons, selections and rankings: the steps at which a rounding can change more than a digit.
//
// An element is *undecided* if it hangs on a decision that a sound kernel may take either way. Its
// radius spans the outcomes, and its infinite variance keeps it, and all that follows from it, out
// of the statistics. Truth values are 0 and 1.
//
// An element ties with its own *copy* in every kernel, however large its error: the threshold of a
// top-k filter is one of the elements that it filters. A copy is known by having the very same
// value, radius and variance, so elements that merely come out alike are set apart by a trace of
// extra radius.
#pragma once

#include <cmath>

#include "reference/array.h"
#include "reference/format.h"

namespace guardbit::reference {

inline bool is_undecided(const Tracked& x) { return std::isinf(x.variance) && x.radius > 0; }

/// An element that may be anything. It keeps its value, if that is finite.
Tracked unknown(const Tracked& x);

/// Keeps the results of arithmetic at different positions from passing for copies of each other.
void set_apart(Array& x);

Array less(const Array& a, const Array& b);
Array less_equal(const Array& a, const Array& b);
Array equal(const Array& a, const Array& b);
Array is_nan(Array x);
/// Whether any element of each line (last axis) holds. That axis stays, with size 1.
Array any(const Array& truths);

/// Whether a sound kernel's value may be other than the one that a graph was traced with.
Array may_differ(const Array& x, const Array& traced);
/// x, which may be anything where the condition holds.
Array unknown_if(const Array& x, const Array& condition);

Array where(const Array& condition, const Array& a, const Array& b);
/// A NaN in either gives NaN.
Array maximum(const Array& a, const Array& b);

/// Rounds to whole numbers with `step`, such as std::floor.
Array to_whole(Array x, double (*step)(double));
/// As round_to, for values that carry errors: those near a tie may come out as either neighbour.
Array must_round(const Format& format, const Array& x);

/// The `count` largest elements of each line (last axis), largest first. NaN is the largest.
Array largest(const Array& x, int64_t count);
/// Their positions. If `stable`, elements that are equal in every kernel keep their order.
Array positions_of_largest(const Array& x, int64_t count, bool stable);
/// Whether each element equals the largest of its line.
Array is_largest(const Array& x);

}  // namespace guardbit::reference
