#include "harness/verdict/sample.h"

#include <unistd.h>

#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <set>

#include "harness/checks/row_numbers.h"
#include "harness/tensors/tensor_values.h"

namespace guardbit::harness {
namespace {

using reference::Indices;

// The reference holds 24 bytes for each output, and for each element of the rows that it reads.
constexpr double kMostElements = 0x1p25;
// In the units of Evaluator::work, where a matrix product counts 1 for each of its terms.
constexpr double kMostWork = 0x1p38;
constexpr int64_t kFewestRows = 16;
constexpr int64_t kEdgeRows = 2;
constexpr std::string_view kSampled = "too large to judge whole";

double work_of(const Call& call, int64_t rows) {
  const Inputs part = take_rows(call.op, call.inputs, rows_between(0, rows));
  const Oracle oracle(call.op, part, call.options, call.contract);
  return oracle.outputs()[0].evaluator->work;
}

// A kernel is not to blame for a result that no memory could hold.
void require_room_for_outputs(const Call& call, int64_t rows) {
  const Inputs part = take_rows(call.op, call.inputs, rows_between(0, 1));
  const Oracle oracle(call.op, part, call.options, call.contract);
  double bytes = 0;
  for (size_t i = 0; i < oracle.outputs().size(); ++i)
    bytes += 1.0 * rows * oracle.outputs()[i].size() * size_of(oracle.dtype(i));
  if (bytes > 1.0 * sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)) {
    throw UsageError(fmt::format(
        "the outputs would take {:.0f} GB, more than this machine's memory", bytes / 1e9));
  }
}

// What stands out in one row of a tensor.
struct RowSummary {
  bool finite = true;
  double largest = 0;
  int64_t zeros = 0;
};

std::vector<RowSummary> summarise_rows(const HostTensor& tensor) {
  std::vector<RowSummary> rows(tensor.shape[0]);
  const int64_t width = tensor.size() / tensor.shape[0];
  const int64_t step = reference::divide_up(kPieceSize, std::max<int64_t>(width, 1));
  reference::parallel_for(
      reference::divide_up(std::ssize(rows), step), tensor.size(), [&](int64_t n) {
        std::vector<double> values(width);
        for (int64_t i = n * step; i < std::min<int64_t>(std::ssize(rows), (n + 1) * step); ++i) {
          read_values(tensor, i * width, 1, values);
          RowSummary row;
          for (const double x : values) {
            row.finite &= std::isfinite(x);
            row.zeros += x == 0 ? 1 : 0;
            if (std::isfinite(x)) row.largest = std::max(row.largest, std::abs(x));
          }
          rows[i] = row;
        }
      });
  return rows;
}

// The sample, and then the other rows that are not finite, no more at a time than the sample has.
std::vector<Indices> batches_of(const Call& call, const Tensors& outputs, int64_t stride) {
  const int64_t rows = call.op.row_count(call.inputs);
  std::set<int64_t> sample;
  for (int64_t i = 0; i < rows; i += stride) sample.insert(i);
  for (int64_t i = 0; i < std::min(rows, kEdgeRows); ++i) sample.insert({i, rows - 1 - i});

  std::vector<bool> finite(rows, true);
  const auto look_at = [&](const HostTensor& tensor) {
    const std::vector<RowSummary> all = summarise_rows(tensor);
    for (int64_t i = 0; i < rows; ++i) finite[i] = finite[i] && all[i].finite;
    sample.insert(std::ranges::max_element(all, {}, &RowSummary::largest) - all.begin());
    sample.insert(std::ranges::max_element(all, {}, &RowSummary::zeros) - all.begin());
  };
  for (const HostTensor& output : outputs) look_at(output);
  // A NaN that goes in must come out.
  for (const auto& [name, tensor] : call.inputs.tensors) {
    if (call.op.argument(name).per_row) look_at(tensor);
  }

  std::vector<Indices> batches{{sample.begin(), sample.end()}};
  for (int64_t i = 0; i < rows; ++i) {
    if (finite[i] || sample.contains(i)) continue;
    if (batches.back().size() == sample.size()) batches.emplace_back();
    batches.back().push_back(i);
  }
  return batches;
}

}  // namespace

int64_t affordable_stride(const Call& call, const Observation& seen) {
  const int64_t rows = call.op.row_count(call.inputs);
  if (rows <= kFewestRows) return 1;
  const int64_t widest = (rows / kFewestRows) | 1;
  double own = 0;
  double shared_bytes = 0;
  for (const auto& [name, tensor] : call.inputs.tensors) {
    if (call.op.argument(name).per_row) {
      own += tensor.size();
    } else {
      shared_bytes += tensor.bytes.size();
    }
  }
  // With no outputs there are no values to judge, so the fewest rows will do.
  if (seen.outputs.empty()) {
    require_room_for_outputs(call, rows);
    return own > kMostElements || rows * shared_bytes > kMostWork / 16 ? widest : 1;
  }
  double outputs = 0;
  for (const HostTensor& output : seen.outputs) outputs += output.size();

  double excess = std::max({1.0, own / kMostElements, outputs / kMostElements});
  // A byte holds at most two weights. Where that could be too many, the work of a row is measured.
  if (2 * rows * shared_bytes > kMostWork)
    excess = std::max(excess, rows * (work_of(call, 2) - work_of(call, 1)) / kMostWork);
  return std::min(static_cast<int64_t>(std::ceil(excess)) | 1, widest);
}

SampledVerdict judge_sample(const Call& call, const Observation& seen, int64_t stride,
                            const JudgeRows& judge) {
  const int64_t rows = call.op.row_count(call.inputs);
  const std::string all_rows = counted(rows, call.op.row_noun);
  const auto has_all_rows = [&](const HostTensor& x) {
    return !x.shape.empty() && x.shape[0] == rows;
  };
  if (const auto odd = std::ranges::find_if_not(seen.outputs, has_all_rows);
      odd != seen.outputs.end()) {
    return {{{"placement", fmt::format("an output has the shape {}, but the inputs have {}",
                                       to_string(odd->shape), all_rows)}},
            fmt::format("{}, and no value was judged", kSampled)};
  }

  SampledVerdict verdict;
  Observation part{CallFacts(seen)};
  int64_t judged = 0;
  for (const Indices& batch : batches_of(call, seen.outputs, stride)) {
    part.outputs.clear();
    part.repeat_outputs.clear();
    for (const HostTensor& output : seen.outputs) part.outputs.push_back(take_rows(output, batch));
    for (const HostTensor& output : seen.repeat_outputs)
      part.repeat_outputs.push_back(has_all_rows(output) ? take_rows(output, batch) : output);
    const Inputs inputs = take_rows(call.op, call.inputs, batch);
    const SampledRows numbering(batch);
    const bool main = judged == 0;
    verdict.findings = judge(part, Oracle(call.op, inputs, call.options, call.contract), main);
    // Rows that were chosen for their NaNs may well hold nothing else.
    if (!main)
      std::erase_if(verdict.findings, [](const Finding& f) { return f.check == "vacuous"; });
    judged += std::ssize(batch);
    if (!verdict.findings.empty()) break;
  }
  verdict.note = fmt::format(
      "{}: all outputs were searched for NaN and infinity, but values were "
      "judged in {} of {} (one in {}, both edges, and those that stand out), so a fault within "
      "fewer than {} adjacent {}s can be missed",
      kSampled, judged, all_rows, stride, stride, call.op.row_noun);
  return verdict;
}

}  // namespace guardbit::harness
