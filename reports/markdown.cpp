#include <fmt/format.h>
#include <algorithm>
#include <set>

#include "reports/files.h"
#include "reports/overview.h"
#include "reports/searches.h"
#include "reports/terminal.h"
#include "reports/text.h"

namespace guardbit::reports {
namespace {

using harness::counted;
using harness::Result;
using harness::Run;
using harness::Status;

// With these, and the limit of a code span, it stays within the 65,536 characters of a comment.
constexpr size_t kMostItems = 8;
constexpr size_t kMostDeviceTypes = 12;
constexpr size_t kLongestExample = 1'200;

std::string problem_list(const Run& run) {
  const harness::Findings problems = problems_of(run);
  std::string text;
  for (size_t i = 0; i < std::min(problems.size(), kMostItems); ++i)
    text += fmt::format("- ❌ {}\n", code_span(problems[i].message));
  if (problems.size() > kMostItems)
    text += fmt::format("- and {} more\n", problems.size() - kMostItems);
  return text.empty() ? "" : text + "\n";
}

std::string device_table(const Run& run) {
  std::map<std::string, Totals> by_type;
  std::set<std::string> failing;
  for (const Result& result : run.results) {
    ++by_type[device_type(result, run)][result.status];
    if (fails(result, run)) failing.insert(device_type(result, run));
  }
  std::vector<std::pair<std::string, Totals>> rows(by_type.begin(), by_type.end());
  std::ranges::stable_sort(rows, {}, [](const auto& row) { return row.second.begin()->first; });

  std::string text = "| | Device type | Cases |\n|---|---|---|\n";
  for (size_t i = 0; i < std::min(rows.size(), kMostDeviceTypes); ++i) {
    const auto& [type, totals] = rows[i];
    text += fmt::format("| {} | {} | {} |\n", failing.contains(type) ? "❌" : "✅", code_cell(type),
                        in_words(totals));
  }
  if (rows.size() > kMostDeviceTypes)
    text += fmt::format("| | {} more | |\n", rows.size() - kMostDeviceTypes);
  return rows.empty() ? "" : text + "\n";
}

// One example of each kind of failure: the worst status first, and then the most common.
std::string examples(const Run& run) {
  struct Kind {
    const Result* example = nullptr;
    int64_t count = 0;
    std::set<std::string> device_types;
  };
  std::map<std::string, Kind> by_kind;
  for (const Result& result : run.results) {
    if (!fails(result, run)) continue;
    Result anywhere = result;
    anywhere.device.clear();
    Kind& kind = by_kind[kind_of(anywhere)];
    if (kind.count++ == 0) kind.example = &result;
    kind.device_types.insert(device_type(result, run));
  }
  std::vector<Kind> kinds;
  kinds.reserve(by_kind.size());
  for (const auto& [name, kind] : by_kind) kinds.push_back(kind);
  std::ranges::stable_sort(kinds, {},
                           [](const Kind& k) { return std::pair(k.example->status, -k.count); });

  std::string text;
  int64_t unshown = 0;
  for (size_t i = 0; i < kinds.size(); ++i) {
    const auto& [example, count, types] = kinds[i];
    if (i >= kMostItems) {
      unshown += count;
      continue;
    }
    text +=
        fmt::format("**{} {}:** {} on {}\n\n{}\n", count, words(example->status).total,
                    code_span(example->op), code_span(harness::join({types.begin(), types.end()})),
                    code_block(clipped(describe(*example), kLongestExample)));
  }
  if (unshown > 0)
    text += fmt::format("{} of other kinds, in report.html.\n\n", counted(unshown, "more failure"));
  return text;
}

std::string remarks(const Run& run) {
  const Totals totals = totals_of(run);
  std::string text;
  const harness::Names unused = not_judged(run);
  for (size_t i = 0; i < std::min(unused.size(), kMostItems); ++i)
    text += fmt::format("Not judged: {}.\n\n", code_span(unused[i]));
  const std::vector<harness::SearchRecord> searches = combined(run.searches);
  for (size_t i = 0; i < std::min(searches.size(), kMostItems); ++i)
    text += code_span(search_headline(searches[i])) + "\n\n";
  if (const std::string judged = judged_in_words(run); !judged.empty())
    text += code_span(judged) + " ";
  if (totals.contains(Status::kNew))
    text += "New cases have no baseline; `guardbit accept` stores one. ";
  if (std::ranges::any_of(run.results, [](const Result& r) { return r.overflowed > 0; }))
    text += "Some results overflow their dtype. ";
  const auto partly = std::ranges::count_if(
      run.results, [](const Result& result) { return !result.not_compared.empty(); });
  if (partly > 0)
    text += fmt::format("A baseline could not speak for all of {}. ", counted(partly, "case"));
  if (run.commit) text += fmt::format("Commit {}. ", code_span(*run.commit));
  return text + fmt::format("Seed {}.\n", run.seed);
}

}  // namespace

std::string as_markdown(const Run& run) {
  const Verdict verdict = verdict_of(run);
  const char* const heading = verdict.exit_status == 0         ? "✅ guardbit passed"
                              : verdict.name == "inconclusive" ? "❌ guardbit could not tell"
                                                               : "❌ guardbit failed";
  return fmt::format("### {}\n\n{}: {}.\n\n", heading, counted(std::ssize(run.results), "case"),
                     in_words(totals_of(run))) +
         problem_list(run) + device_table(run) + examples(run) + remarks(run);
}

}  // namespace guardbit::reports
