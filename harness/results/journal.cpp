// One JSON object a line: first the run's heading with its "flags", then any number of
// {"file", "stamp"} and {"result"}.
#include "harness/results/journal.h"

#include <fmt/format.h>
#include <cerrno>
#include <cstring>

#include "harness/base/provenance.h"

namespace guardbit::harness {
namespace {

std::string line_for(const Result& result) {
  return to_text({{"result", to_message(result)}}) + "\n";
}

}  // namespace

std::optional<JournalContents> read_journal(const std::filesystem::path& file) {
  if (!exists(file)) return std::nullopt;
  std::ifstream in(file, std::ios::binary);
  std::string line;
  std::getline(in, line);
  try {
    const Json heading = parse_json(line, file);
    JournalContents contents{run_from_heading(heading, file), heading.at("flags"), {}};
    while (std::getline(in, line)) {
      const Json entry = Json::parse(line, nullptr, /*allow_exceptions=*/false);
      if (!entry.is_object()) break;
      if (entry.contains("result")) {
        contents.run.results.push_back(from_message(entry.at("result")));
        continue;
      }
      // A file that changed during the run matches nothing.
      std::string& stamp = contents.stamps[entry.at("file")];
      stamp += entry.at("stamp").get<std::string>();
    }
    return contents;
  } catch (const Json::exception& error) {
    throw UsageError(fmt::format("{}: not a journal: {}", file.string(), error.what()));
  }
}

std::optional<std::string> why_stale(const JournalContents& old, const JournalContents& now) {
  if (old.run.commit != now.run.commit) return "the commit has changed";
  if (Json(old.run.devices) != Json(now.run.devices)) return "the devices have changed";
  for (const auto& [file, stamp] : old.stamps) {
    if (stamp_of(file) != stamp) return file + " has changed";
  }
  if (old.run.coverage != now.run.coverage || old.flags != now.flags)
    return "the cases or the flags have changed";
  // Such as another build's libraries, in another folder.
  for (const auto& [file, stamp] : now.stamps) {
    if (!old.stamps.contains(file)) return file + " was not in use";
  }
  return std::nullopt;
}

Journal::Journal(std::filesystem::path file, const JournalContents& contents)
    : file_(std::move(file)) {
  Json heading = heading_of(contents.run);
  heading["flags"] = contents.flags;
  std::string text = to_text(heading) + "\n" + lines_for(contents.stamps);
  for (const Result& result : contents.run.results) text += line_for(result);
  write_atomically(file_, text);
  out_.open(file_, std::ios::binary | std::ios::app);
}

void Journal::add(const Result& result, const Stamps& stamps) {
  if (!(out_ << lines_for(stamps) << line_for(result) << std::flush))
    throw UsageError(fmt::format("{}: cannot write: {}", file_.string(), std::strerror(errno)));
}

std::string Journal::lines_for(const Stamps& stamps) {
  std::string lines;
  for (const auto& [file, stamp] : stamps) {
    if (written_.emplace(file, stamp).second)
      lines += to_text({{"file", file}, {"stamp", stamp}}) + "\n";
  }
  return lines;
}

}  // namespace guardbit::harness
