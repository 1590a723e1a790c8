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

std::filesystem::path write_files(const harness::Run& run, const std::filesystem::path& folder) {
  write_run(run, folder / "results.json");
  for (const auto& [file, render] : kReports) harness::write_atomically(folder / file, render(run));
  return folder / "results.json";
}

void remove_files(const std::filesystem::path& folder) {
  std::filesystem::remove(folder / "results.json");
  for (const Report& report : kReports) std::filesystem::remove(folder / report.file);
}

}  // namespace guardbit::reports
