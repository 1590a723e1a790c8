#include "benchmarks/report.h"

#include <fmt/format.h>
#include <algorithm>
#include <array>
#include <cctype>
#include <map>

#include "harness/base/names.h"

namespace guardbit::bench {
namespace {

// In the order of Status.
constexpr std::array kStatusWords{"could not run",   "wrong",  "more memory",  "slower",
                                  "options changed", "new",    "not compared", "too noisy to say",
                                  "skipped",         "faster", "same"};

std::string words_for(Status status) { return kStatusWords[static_cast<size_t>(status)]; }

std::string as_time(double seconds) {
  if (seconds >= 1) return fmt::format("{:.2f} s ", seconds);
  return seconds >= 1e-3 ? fmt::format("{:.2f} ms", seconds * 1e3)
                         : fmt::format("{:.1f} us", seconds * 1e6);
}

std::string as_memory(std::optional<int64_t> bytes) {
  if (!bytes) return "";
  return *bytes >= 1 << 20 ? fmt::format("{:.1f} MiB", *bytes / 0x1p20)
                           : fmt::format("{:.1f} KiB", *bytes / 0x1p10);
}

std::string table_line(const std::string& name, double seconds, std::optional<int64_t> peak_bytes,
                       const std::string& remark) {
  return fmt::format("  {:<40}{:>10}{:>12}   {}\n", name, as_time(seconds), as_memory(peak_bytes),
                     remark);
}

std::string share_of_limit(const Timing& timing) {
  const std::optional<double> share =
      std::max(timing.share_of_bandwidth, timing.share_of_peak_rate);
  if (!share) return "";
  return fmt::format("{:.0f}% of {}", 100 * *share,
                     share == timing.share_of_bandwidth ? "copy bandwidth" : "the peak rate");
}

std::string table(const std::string& kernel, const Timing& timing) {
  std::string text = table_line(kernel, timing.seconds, timing.peak_bytes, share_of_limit(timing));
  for (const PeerTiming& peer : timing.peers) {
    const std::optional<double> spread = peer.ratio.spread;
    text += table_line(
        "vs " + peer.name, peer.seconds, peer.peak_bytes,
        fmt::format("{:.2f}× {}", peer.ratio.value,
                    spread ? fmt::format("± {:.1f}%", 100 * *spread) : "on a busy machine"));
  }
  return text;
}

}  // namespace

std::string describe(const Outcome& outcome) {
  std::string headline = words_for(outcome.status);
  for (char& letter : headline) letter = static_cast<char>(std::toupper(letter));
  std::string text = fmt::format("{}  {}  {}\n", headline, outcome.id, outcome.device);
  if (outcome.timing) text += table(outcome.kernel, *outcome.timing);
  for (const harness::Finding& finding : outcome.findings)
    text += fmt::format("  {:<9} {}\n", finding.check, finding.message);
  for (const std::string& note : outcome.notes) text += fmt::format("  {:<9} {}\n", "note", note);
  return harness::printable(text);
}

std::string summarise(const std::vector<Outcome>& outcomes) {
  std::map<Status, int> counts;
  for (const Outcome& outcome : outcomes) ++counts[outcome.status];
  Names parts;
  for (const auto& [status, count] : counts)
    parts.push_back(fmt::format("{} {}", count, words_for(status)));
  return harness::counted(std::ssize(outcomes), "workload") + ": " + harness::join(parts);
}

}  // namespace guardbit::bench
