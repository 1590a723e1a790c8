#include "reports/terminal.h"

#include <unistd.h>

#include <fmt/format.h>
#include <algorithm>
#include <iostream>
#include <sstream>

#include "reports/overview.h"
#include "reports/searches.h"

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

// A label, and its text wrapped beside it.
std::string paragraph(std::string_view label, const std::string& text) {
  std::string out = fmt::format("  {:{}}", label, kIndent - 2);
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
    parts.push_back(fmt::format("error {:.2f} of predicted", *result.measured.score));
  }
  if (result.bound_is_vacuous) parts.emplace_back("worst-case bound vacuous");
  if (!result.behaviour.paths.empty())
    parts.push_back("path " + harness::join(result.behaviour.paths));
  if (!result.behaviour.outputs.empty())
    parts.push_back(counted(result.behaviour.warnings, "warning"));
  return parts.empty() ? "" : "  (" + harness::join(parts, "; ") + ")";
}

void print_totals(std::ostream& out, std::string_view heading,
                  const std::map<std::string, int>& totals) {
  Names parts;
  for (const auto& [what, count] : totals)
    parts.push_back(fmt::format("{} ({})", what, counted(count, "case")));
  if (!parts.empty())
    out << harness::printable(fmt::format("{}: {}\n", heading, harness::join(parts)));
}

void print_looser_contracts(std::ostream& out, const std::vector<Result>& results) {
  std::map<std::string, int> failures;
  std::map<std::pair<std::string, std::string>, int> fitting;
  for (const Result& result : results) {
    if (result.status != Status::kWrong) continue;
    const std::string who = fmt::format("{} as {} on {}", result.kernel, result.op, result.device);
    ++failures[who];
    if (!result.fits.is_null()) ++fitting[{who, harness::to_text(result.fits)}];
  }
  for (const auto& [key, count] : fitting) {
    out << harness::printable(
        fmt::format("{}: {} of its {} would pass under the looser contract {}\n", key.first, count,
                    counted(failures[key.first], "failing case"), key.second));
  }
}

}  // namespace

std::string describe(const Result& result) {
  const bool failed = result.status < Status::kNew || result.bundle;
  std::string text = fmt::format("{}  {}  {}{}\n", words(result.status).headline, name_of(result),
                                 result.device.empty() ? result.kernel : result.device,
                                 failed ? "" : measurements(result));
  for (const harness::Finding& finding : result.findings)
    text += paragraph(finding.check, finding.message);
  if (result.where) text += paragraph("where", *result.where);
  if (result.cause) text += paragraph("cause", result.cause->message);
  if (!result.fits.is_null())
    text += paragraph("fits", "the looser contract " + harness::to_text(result.fits));
  if (!result.shrunk.empty()) text += paragraph("shrunk", harness::join(result.shrunk, "\n"));
  if (result.changed_in_torch) text += paragraph("torch", *result.changed_in_torch);
  for (const std::string& note : result.notes) text += paragraph("note", note);
  const auto command = [&](std::string_view label, const std::string& line) {
    text += fmt::format("  {:{}}{}\n", label, kIndent - 2, line);
  };
  if (failed && !result.rerun.empty()) command("rerun", result.rerun);
  if (result.bundle)
    command("repro", harness::shell_command({"guardbit", "repro", *result.bundle}));
  return harness::printable(text);
}

std::string describe(const harness::Run& run) {
  std::ostringstream text;
  Terminal terminal(run.results.size(), /*verbose=*/false, text);
  for (const Result& result : run.results) terminal.finished(result);
  terminal.summarise(run, "");
  return text.str();
}

Terminal::Terminal(size_t total, bool verbose, std::ostream& out)
    : out_(out),
      total_(total),
      verbose_(verbose),
      interactive_(&out == &std::cout && isatty(STDERR_FILENO) != 0) {}

void Terminal::starting(const std::string& id, const std::string& device) const {
  if (!interactive_) return;
  std::cerr << kClearLine
            << harness::printable(fmt::format(
                   "{:.79}", fmt::format("[{}/{}] {} {}", done_ + 1, total_, device, id)));
}

void Terminal::finished(const Result& result) {
  ++done_;
  if (interactive_) std::cerr << kClearLine;
  if (is_shown_at_once(result)) show(result);
}

// A known failure has a bundle only if it is the device's.
bool Terminal::is_shown_at_once(const Result& result) const {
  return result.status <= Status::kWrong ||
         (result.status >= Status::kNew && (verbose_ || result.bundle));
}

void Terminal::show(const Result& result) {
  const int limit = result.status == Status::kError ? 1 : kShownOfAKind;
  if (!verbose_ && shown_[kind_of(result)]++ >= limit) {
    ++unshown_;
    return;
  }
  out_ << describe(result)
       << (result.status < Status::kNew || result.bundle || !verbose_ ? "\n" : "") << std::flush;
}

void Terminal::summarise(const harness::Run& run, const std::filesystem::path& file) {
  std::multimap<Status, const Result*> lesser;
  for (const Result& result : run.results) {
    if (!is_shown_at_once(result) && fails(result, run)) lesser.emplace(result.status, &result);
  }
  for (const auto& [status, result] : lesser) show(*result);

  const Totals statuses = totals_of(run);
  std::map<std::string, int> skipped;
  std::map<std::string, int> not_compared;
  std::map<std::string, int> sampled;
  std::map<std::string, int> idle;
  std::map<std::string, int> known;
  std::map<std::string, int> unprobed;
  std::map<std::string, int> of_torch;
  std::vector<const Result*> overflowed;
  int64_t undecided = 0;
  int64_t with_undecided = 0;
  for (const Result& result : run.results) {
    if (result.status == Status::kSkipped) ++skipped[result.notes.at(0)];
    if (!result.behaviour.outputs.empty() && !result.probes_not_run.empty())
      ++unprobed[harness::join(result.probes_not_run) + " on " + result.device];
    if (result.changed_in_torch) ++of_torch[result.op];
    // Only a device's own known failures have a cause.
    if (result.behaviour.fails && result.cause) ++known[result.notes.at(0)];
    for (const std::string& what : result.not_compared) ++not_compared[what];
    if (result.sample && result.status >= Status::kNew) ++sampled[*result.sample];
    for (const std::string& output : result.unjudged_outputs) {
      if (result.status > Status::kInconclusive && result.status != Status::kSkipped)
        ++idle["all zeros would pass for " + output];
    }
    if (result.overflowed > 0) overflowed.push_back(&result);
    undecided += result.undecided;
    with_undecided += result.undecided > 0 ? 1 : 0;
  }
  if (unshown_ > 0)
    out_ << fmt::format("{} more like those above{}.\n", unshown_,
                        file.empty() ? "" : "; --verbose shows all");
  for (const auto& [reason, count] : known) print_totals(out_, "Known to fail", {{reason, count}});
  print_totals(out_, "PyTorch's own op has changed since the baselines' version", of_torch);
  print_totals(out_, "Probes that did not run", unprobed);
  print_totals(out_, "Skipped", skipped);
  print_totals(out_, "Judged by a sample", sampled);
  print_totals(out_, "Judged on their other outputs", idle);
  if (undecided > 0) {
    out_ << fmt::format(
        "Undecided: {} in {}, where rounding could turn a comparison or a choice.\n",
        counted(undecided, "output element"), counted(with_undecided, "case"));
  }
  if (!overflowed.empty()) {
    out_ << harness::printable(
        fmt::format("Overflowed: the true result is too large for its dtype in {}{} {}.\n",
                    counted(std::ssize(overflowed), "case"),
                    overflowed.size() == 1 ? "," : ", such as", overflowed[0]->id));
  }
  print_totals(out_, "Not compared with a baseline", not_compared);
  print_looser_contracts(out_, run.results);
  if (statuses.contains(Status::kNew)) {
    out_ << harness::printable(fmt::format(
        "New cases did as expected but have no baseline in {}{}.\n", run.baselines,
        file.empty() ? "" : "; `guardbit accept` stores one, and --allow-new does without"));
  }
  for (const harness::SearchRecord& record : combined(run.searches)) {
    std::string text = search_headline(record) + "\n";
    for (const auto& [label, words] : search_details(record)) {
      if (!record.is_sweep || label == "declined" || label == "note")
        text += paragraph(label, words);
    }
    out_ << harness::printable(text);
  }
  for (const std::string& line : not_judged(run))
    out_ << harness::printable("Not judged: " + line) << ".\n";
  for (const harness::Finding& problem : problems_of(run))
    out_ << harness::printable("FAILED  " + problem.message) << '\n';
  if (const std::string judged = judged_in_words(run); !judged.empty())
    out_ << harness::printable(judged) << '\n';
  if (const Verdict verdict = verdict_of(run); verdict.exit_status != 0) {
    out_ << fmt::format(
        "{}: {}.\n",
        file.empty() ? "Not passed" : fmt::format("Exit status {}", verdict.exit_status),
        verdict.reason);
  }
  out_ << fmt::format("{}: {}.{}\n", counted(std::ssize(run.results), "case"), in_words(statuses),
                      file.empty() ? "" : " Results are in " + file.string());
}

}  // namespace guardbit::reports
