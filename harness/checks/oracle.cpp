#include "harness/checks/oracle.h"

#include <fmt/format.h>
#include <algorithm>
#include <set>
#include <utility>

#include "harness/tensors/tensor_values.h"
#include "reference/execution/tiles.h"

namespace guardbit::harness {
namespace {

// In the units of Evaluator::work, each about a nanosecond.
constexpr int64_t kWitnessBudget = 400'000'000;
constexpr int kFewestWitnesses = reference::Witness::kRealRoundings + 2;
constexpr int kMostWitnesses = 96;
constexpr int64_t kFewestRows = 8;
// How many elements of the rows that an op takes in are worked on at a time.
constexpr int64_t kTileElements = 1 << 16;

// How many rows the reference takes at a time. Each tile reads all weights, so an op with large
// ones takes all rows, and its products do the tiling.
int64_t tile_rows(const Op& op, const Inputs& inputs) {
  const int64_t rows = op.row_count(inputs);
  int64_t own = 0;
  int64_t shared = 0;
  for (const auto& [name, tensor] : inputs.tensors)
    (op.argument(name).per_row ? own : shared) += tensor.size();
  if (rows == 0 || own < 2 * kTileElements) return rows;
  const int64_t step = std::max<int64_t>(1, kTileElements * rows / own);
  return shared <= 4 * step * (own / rows) ? step : rows;
}

reference::Contract with_usual_points(const Op& op, reference::Contract contract) {
  std::ranges::copy(op.usual_points, std::back_inserter(contract.rounding_points));
  return contract;
}

}  // namespace

Oracle::Oracle(const Op& op, const Inputs& inputs, Json options,
               const reference::Contract& contract, Errors errors)
    : op_(op),
      inputs_(inputs),
      options_(std::move(options)),
      evaluator_(with_usual_points(op, contract)) {
  evaluator_.may_understate = errors == Errors::kLowerBounds && op.is_one_product;
  outputs_ = run(evaluator_);
}

std::vector<reference::Array> Oracle::run(reference::Evaluator& evaluator) const {
  try {
    // A witness of a large call computes only a sample of the rows.
    const int64_t rows = op_.row_count(inputs_);
    const int64_t step = evaluator.witness() ? rows : tile_rows(op_, inputs_);
    return in_tiles(evaluator, {rows, step},
                    [&](reference::Evaluator& e, int64_t first, int64_t last) {
                      if (last - first == rows)
                        return op_.reference(Operands(op_, inputs_, options_, e));
                      const Inputs part = take_rows(op_, inputs_, rows_between(first, last));
                      return op_.reference(Operands(op_, part, options_, e));
                    });
  } catch (const std::logic_error& error) {
    throw UsageError(fmt::format("{}: {}", op_.name, error.what()));
  } catch (const Json::exception& error) {
    throw UsageError(fmt::format("{}: bad option or setting: {}", op_.name, error.what()));
  }
}

DType Oracle::dtype(size_t output) const {
  if (const std::optional<DType> own = op_.definition->output_dtype(inputs_, output)) return *own;
  return op_.outputs[output].dtype.value_or(op_.working_dtype(inputs_, options_));
}

int64_t Oracle::work() const {
  constexpr int64_t kForEachElement = 40;
  int64_t elements = 0;
  for (const auto& [name, tensor] : inputs_.tensors) elements += tensor.size();
  for (const reference::Array& output : outputs_) elements += output.size();
  return evaluator_.work + kForEachElement * elements;
}

bool Oracle::is_exact() const {
  return std::ranges::all_of(outputs_, [](const reference::Array& output) {
    return std::ranges::all_of(output.data, [](const auto& x) { return x.radius == 0; });
  });
}

const std::vector<reference::Indices>& Oracle::required_nans() const {
  if (required_nans_.empty()) required_nans_ = find_required_nans(op_, inputs_, options_);
  return required_nans_;
}

int Oracle::witness_count() const {
  return std::clamp<int64_t>(kWitnessBudget / (evaluator_.work + 1), kFewestWitnesses,
                             kMostWitnesses);
}

std::optional<reference::Indices> Oracle::sample_rows(const reference::Indices& wanted) const {
  const int64_t rows = op_.row_count(inputs_);
  const int64_t affordable =
      std::max(kFewestRows, rows * kWitnessBudget / kFewestWitnesses / (evaluator_.work + 1));
  if (affordable >= rows) return std::nullopt;
  std::set<int64_t> sample(wanted.begin(), wanted.end());
  for (int64_t i = 0; i < affordable; ++i) sample.insert(i * (rows - 1) / (affordable - 1));
  return reference::Indices(sample.begin(), sample.end());
}

std::vector<reference::Array> Oracle::witness(int number,
                                              const std::optional<reference::Indices>& rows) const {
  reference::Evaluator evaluator(contract(), reference::Witness(number), rows);
  std::vector<reference::Array> results = run(evaluator);
  for (reference::Array& result : results) result.evaluator = nullptr;
  return results;
}

}  // namespace guardbit::harness
