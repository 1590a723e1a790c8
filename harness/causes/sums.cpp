// Faults in the one sum that a softmax or a norm divides by, which leave every output written.
#include <fmt/format.h>
#include <algorithm>

#include "harness/causes/families.h"
#include "reference/sums.h"

namespace guardbit::harness::causes {
namespace {

// Adds the terms in chunks, and rounds the running total after each.
Sum narrow_sum(const Format& format, int64_t chunk, bool rounds_chunks) {
  return [=](const Array& terms) {
    Array totals = slice(terms, -1, 0, 1);
    for (int64_t i = 0; i < terms.lines(); ++i) {
      const std::span<const Tracked> line = terms.line(i);
      double total = 0;
      for (int64_t start = 0; start < std::ssize(line); start += chunk) {
        double part = 0;
        for (const Tracked& x : line.subspan(start, std::min(chunk, std::ssize(line) - start)))
          part += x.value;
        total = format.round(total + (rounds_chunks ? format.round(part) : part));
      }
      totals.data[i] = {total};
    }
    return totals;
  };
}

}  // namespace

Hypotheses sum_hypotheses(const Analysis& analysis, const std::string& axis,
                          const std::string& sum_name,
                          const std::function<Formula(Sum)>& with_sum) {
  Hypotheses hypotheses;
  const int64_t size = analysis.op.axis_sizes(analysis.inputs).at(axis);
  for (const auto& [length, words] : dropped_tails(axis, size)) {
    const Sum head = [length](const Array& terms) { return sum(slice(terms, -1, 0, length)); };
    hypotheses.push_back(
        {{"dropped tail", fmt::format("{} {} left out of the {}", words,
                                      size - length == 1 ? "is" : "are", sum_name)},
         {.formula = with_sum(head)}});
  }
  const Format& working = analysis.contract.working;
  const Format& narrow = working == reference::kFloat32 ? reference::kBFloat16 : working;
  for (int64_t chunk = 1; chunk < size && chunk <= 1024; chunk *= chunk == 1 ? 8 : 2) {
    const Cause cause{"narrow accumulator",
                      fmt::format("the {} is kept in {}, and rounded after every {}", sum_name,
                                  narrow.name, chunk == 1 ? "term" : counted(chunk, "term"))};
    for (const bool rounds_chunks : {false, true}) {
      hypotheses.push_back(
          {cause, {.formula = with_sum(narrow_sum(narrow, chunk, rounds_chunks)), .witness = 2}});
    }
  }
  return hypotheses;
}

}  // namespace guardbit::harness::causes
