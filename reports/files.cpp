#include "reports/files.h"

#include <array>

namespace guardbit::reports {
namespace {

struct Report {
  const char* file;
  std::string (*render)(const harness::Run&);
};
constexpr std::array<Report, 3> kReports{
    {{"junit.xml", as_junit}, {"summary.md", as_markdown}, {"report.html", as_page}}};

}  // namespace

void write_reports(const harness::Run& run, const std::filesystem::path& folder) {
  for (const auto& [file, render] : kReports) harness::write_atomically(folder / file, render(run));
}

void remove_reports(const std::filesystem::path& folder) {
  for (const Report& report : kReports) std::filesystem::remove(folder / report.file);
}

}  // namespace guardbit::reports
