#include "reports/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <format>
#include <iostream>
#include <sstream>

namespace guardbit::reports {
namespace {

using harness::counted;
using harness::Names;
using harness::Result;
using harness::Status;

constexpr size_t kWidth = 100;
constexpr size_t kIndent = 12;
// One fault usually fails many cases in the same way.
constexpr int kShownOfAKind = 3;
constexpr std::string_view kClearLine = "\r\x1b[K";

struct Words {
  std::string_view headline;
  std::string_view total;
};

// In the order of Status.
constexpr std::array<Words, 10> kWords{{{"ERROR", "could not run"},
                                        {"FAIL", "wrong"},
                                        {"UNEXPECTED PASS", "passed unexpectedly"},
                                        {"LESS ACCURATE", "less accurate"},
                                        {"BEHAVIOUR CHANGED", "with changed behaviour"},
                                        {"BITS CHANGED", "with changed bits"},
                                        {"NEW", "new"},
                                        {"SKIPPED", "skipped"},
                                        {"KNOWN FAILURE", "failed as expected"},
                                        {"PASS", "passed"}}};

const Words& words(Status status) { return kWords[static_cast<size_t>(status)]; }

// A label, and its text wrapped beside it.
std::string paragraph(std::string_view label, const std::string& text) {
  std::string out = std::format("  {:{}}", label, kIndent - 2);
  size_t column = kIndent;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line); column = kWidth) {
    std::istringstream in(line);
    for (std::string word; in >> word; column += word.size()) {
      if (column > kIndent && column + 1 + word.size() > kWidth) {
        out += "\n" + std::string(kIndent, ' ');
        column = kIndent;
      } else if (column > kIndent) {
        out += ' ';
        ++column;
      }
      out += word;
    }
  }
  return out + "\n";
}

std::string measurements(const Result& result) {
  Names parts;
  if (result.exact_hash) {
    parts.emplace_back("exact");
  } else if (result.measured.score) {
    parts.push_back(std::format("error {:.2f} of predicted", *result.measured.score));
  }
  if (result.bound_is_vacuous) parts.emplace_back("worst-case bound vacuous");
  if (!result.behaviour.paths.empty())
    parts.push_back("path " + harness::join(result.behaviour.paths));
  if (!result.behaviour.outputs.empty())
    parts.push_back(counted(result.behaviour.warnings, "warning"));
  return parts.empty() ? "" : "  (" + harness::join(parts, "; ") + ")";
}

// What two failures share when one example tells the story of both.
std::string kind_of(const Result& result) {
  if (result.status == Status::kError) return result.findings.at(0).message;
  std::string kind =
      std::format("{} {} {}", result.id.substr(0, result.id.find('/', result.op.size() + 1)),
                  result.device, words(result.status).total);
  for (const harness::Finding& finding : result.findings) kind += " " + finding.check;
  return kind;
}

void print_totals(std::string_view heading, const std::map<std::string, int>& totals) {
  Names parts;
  for (const auto& [what, count] : totals)
    parts.push_back(std::format("{} ({})", what, counted(count, "case")));
  if (!parts.empty())
    std::cout << printable(std::format("{}: {}\n", heading, harness::join(parts)));
}

}  // namespace

std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return c != '\n' && (c < ' ' || c == 0x7F); }, ' ');
  return text;
}

std::string describe(const Result& result) {
  const bool failed = result.status < Status::kNew;
  std::string text = std::format("{}  {}  {}{}\n", words(result.status).headline, result.id,
                                 result.device.empty() ? result.kernel : result.device,
                                 failed ? "" : measurements(result));
  for (const harness::Finding& finding : result.findings)
    text += paragraph(finding.check, finding.message);
  for (const std::string& note : result.notes) text += paragraph("note", note);
  if (failed && !result.rerun.empty())
    text += std::format("  {:{}}{}\n", "rerun", kIndent - 2, result.rerun);
  return printable(text);
}

Terminal::Terminal(size_t total, bool verbose)
    : total_(total), verbose_(verbose), interactive_(isatty(STDERR_FILENO) != 0) {}

void Terminal::starting(const std::string& id, const std::string& device) const {
  if (!interactive_) return;
  std::cerr << kClearLine
            << printable(std::format("{:.79}",
                                     std::format("[{}/{}] {} {}", done_ + 1, total_, device, id)));
}

void Terminal::finished(const Result& result) {
  ++done_;
  if (interactive_) std::cerr << kClearLine;
  if (!verbose_ && result.status >= Status::kNew) return;
  const int limit = result.status == Status::kError ? 1 : kShownOfAKind;
  if (!verbose_ && shown_[kind_of(result)]++ >= limit) {
    ++unshown_;
    return;
  }
  std::cout << describe(result) << (result.status < Status::kNew ? "\n" : "") << std::flush;
}

void Terminal::summarise(const harness::Run& run, const std::filesystem::path& file,
                         bool require_baseline) const {
  std::map<Status, int> statuses;
  std::map<std::string, int> skipped;
  std::map<std::string, int> not_compared;
  for (const Result& result : run.results) {
    ++statuses[result.status];
    if (result.status == Status::kSkipped) ++skipped[result.notes.at(0)];
    for (const std::string& what : result.not_compared) ++not_compared[what];
  }
  if (unshown_ > 0)
    std::cout << std::format("{} more like those above; --verbose shows all.\n", unshown_);
  print_totals("Skipped", skipped);
  print_totals("Not compared with a baseline", not_compared);
  if (statuses.contains(Status::kNew)) {
    std::cout << std::format(
        "New cases passed their checks but have no baseline in {}{}; `guardbit accept` stores "
        "one.\n",
        run.baselines, require_baseline ? ", which --require-baseline fails" : "");
  }
  Names parts;
  for (const auto& [status, count] : statuses)
    parts.push_back(std::format("{} {}", count, words(status).total));
  std::cout << std::format("{}: {}. Results are in {}\n", counted(std::ssize(run.results), "case"),
                           harness::join(parts), file.string());
}

}  // namespace guardbit::reports
