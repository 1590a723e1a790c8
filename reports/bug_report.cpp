#include "reports/bug_report.h"

#include <fmt/format.h>

#include "reports/terminal.h"

namespace guardbit::reports {
namespace {

constexpr size_t kLongestInlineScript = 20'000;

// A fence longer than any run of backticks inside keeps all of it text.
std::string fenced(const std::string& text, const std::string& language = "") {
  std::string fence = "```";
  while (text.find(fence) != std::string::npos) fence += fence;
  return fmt::format("{0}{1}\n{2}{3}{0}\n", fence, language, harness::printable(text),
                     text.ends_with('\n') ? "" : "\n");
}

}  // namespace

std::string as_markdown(const BugReport& report) {
  harness::Names environment{"kernel: " + report.kernel, "device: " + report.device};
  const harness::Json fingerprint = report.fingerprint.flatten();
  for (const auto& [path, value] : fingerprint.items()) {
    if (!path.empty())
      environment.push_back(path.substr(path.rfind('/') + 1) + ": " + harness::plain(value));
  }
  std::string text = fmt::format(
      "# A kernel for `{}` fails in {}\n\n"
      "guardbit compared it with a float64 reference, allowing for every rounding that float32 "
      "arithmetic in any order can make, and for these changes to that contract:\n\n{}\n"
      "## What happens\n\n{}\n## Inputs\n\n{}\n",
      report.op, report.dtype, fenced(harness::to_text(report.contract), "json"),
      fenced(describe(report.result)), fenced(report.inputs));
  if (!report.script.empty()) {
    text += "## To reproduce\n\n" +
            (report.script.size() > kLongestInlineScript
                 ? "Run the attached `" + report.script_file + "`.\n"
                 : fenced(report.script, report.script_file.ends_with(".c") ? "c" : "python")) +
            "\n";
  }
  return text + "## Environment\n\n" + fenced(harness::join(environment, "\n"));
}

}  // namespace guardbit::reports
