#include "reports/searches.h"

#include <unistd.h>

#include <fmt/format.h>
#include <algorithm>
#include <iostream>
#include <set>

namespace guardbit::reports {
namespace {

using harness::counted;
using harness::join;
using harness::Names;
using harness::SearchRecord;

constexpr size_t kMostListed = 6;

std::string first_few(Names parts, std::string_view separator) {
  if (parts.size() > kMostListed) {
    parts[kMostListed] = fmt::format("and {} more", parts.size() - kMostListed);
    parts.resize(kMostListed + 1);
  }
  return join(parts, separator);
}

std::string paths_in_words(const SearchRecord& record) {
  if (record.paths.empty()) return "";
  std::set<std::string> announced;
  for (const auto& [key, path] : record.paths)
    announced.insert(path.announced.begin(), path.announced.end());
  std::map<std::string, std::set<int64_t>> thresholds;
  for (const harness::PathChange& change : record.changes)
    thresholds[change.size].insert(change.from);
  Names places;
  for (const auto& [name, sizes] : thresholds) {
    Names numbers;
    for (const int64_t size : sizes) numbers.push_back(std::to_string(size));
    places.push_back(name + " = " + first_few(numbers, ", "));
  }
  return std::to_string(record.paths.size()) +
         (announced.empty() ? ""
                            : " (" + first_few({announced.begin(), announced.end()}, ", ") + ")") +
         (places.empty() ? "" : ", which change at " + join(places, "; "));
}

std::string outcomes_in_words(const SearchRecord& record) {
  int64_t declined = 0;
  for (const auto& [reason, count] : record.declined) declined += count.cases;
  Names parts{fmt::format("{} passed", record.passed)};
  for (const auto& [count, words] :
       {std::pair(declined, "declined"),
        {record.left_out, "left out, as the reference cannot judge them"},
        {record.known, "failed as expected"},
        {record.unconfirmed, "failed by chance, but not on fresh values"}}) {
    if (count > 0) parts.push_back(fmt::format("{} {}", count, words));
  }
  return join(parts, "; ");
}

}  // namespace

std::string search_headline(const SearchRecord& record) {
  const std::string time =
      record.is_sweep ? "" : fmt::format(" in {:.0f} s, from seed {}", record.seconds, record.seed);
  const char* const end = record.end == "failure"     ? ", until one failed"
                          : record.end == "interrupt" ? ", until Ctrl-C"
                                                      : "";
  return fmt::format("{} {} on {}: {}{}{}.", record.is_sweep ? "Swept" : "Searched", record.kernel,
                     record.device, counted(record.tried, "more case"), time, end);
}

std::vector<std::pair<std::string, std::string>> search_details(const SearchRecord& record) {
  Names sizes;
  for (const auto& [name, covered] : record.sizes)
    sizes.push_back(fmt::format("{} {} to {}", name, covered.low, covered.high));
  Names varied;
  for (const auto& [name, range] : record.scalars)
    varied.push_back(fmt::format("{} {:.3g} to {:.3g}", name, range[0], range[1]));
  for (const auto& [name, count] : record.variations)
    varied.push_back(fmt::format("{} ({})", name, count));
  Names declined;
  for (const auto& [reason, count] : record.declined)
    declined.push_back(fmt::format("{}: {}", counted(count.cases, "case"), reason));
  std::vector<std::pair<std::string, std::string>> lines{
      {"cases", record.passed == record.tried ? "" : outcomes_in_words(record)},
      {"sizes", join(sizes, "; ")},
      {"varied", join(varied, "; ")},
      {"paths", paths_in_words(record)},
      {"declined", first_few(declined, "\n")},
      {"note", join(record.notes, "\n")}};
  std::erase_if(lines, [](const auto& line) { return line.second.empty(); });
  return lines;
}

SearchProgress::~SearchProgress() { clear(); }

void SearchProgress::show(const SearchRecord& record) {
  static const bool is_terminal = isatty(STDERR_FILENO) != 0;
  if (record.is_sweep) return;
  line_ = harness::printable(fmt::format("{:.40} for {:.0f} s: {}, {}", record.kernel,
                                         record.seconds, counted(record.tried, "case"),
                                         counted(std::ssize(record.paths), "path")));
  const auto now = std::chrono::steady_clock::now();
  if (now - shown_ < std::chrono::milliseconds(is_terminal ? 200 : 60'000)) return;
  shown_ = now;
  clear();
  std::cerr << "Searching " << line_ << (is_terminal ? "" : "\n");
  is_visible_ = is_terminal;
}

void SearchProgress::say_stopped() {
  clear();
  if (!line_.empty()) std::cerr << "Stopped with no failure, after searching " << line_ << '\n';
}

void SearchProgress::clear() {
  if (std::exchange(is_visible_, false)) std::cerr << "\r\x1b[K";
}

}  // namespace guardbit::reports
