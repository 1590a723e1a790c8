#include "harness/results/search_record.h"

#include <algorithm>
#include <bit>
#include <tuple>

namespace guardbit::harness {
namespace {

void add_sizes(SizeCoverage& into, const SizeCoverage& more) {
  into.low = into.cases.empty() ? more.low : std::min(into.low, more.low);
  into.high = std::max(into.high, more.high);
  into.cases.resize(std::max(into.cases.size(), more.cases.size()));
  for (size_t n = 0; n < more.cases.size(); ++n) into.cases[n] += more.cases[n];
}

template <typename Counted>
void add_counts(std::map<std::string, Counted>& into, const std::map<std::string, Counted>& more) {
  for (const auto& [key, entry] : more) {
    if (const auto [there, fresh] = into.emplace(key, entry); !fresh)
      there->second.cases += entry.cases;
  }
}

void add_record(SearchRecord& into, const SearchRecord& more) {
  for (const auto count : {&SearchRecord::tried, &SearchRecord::passed, &SearchRecord::left_out,
                           &SearchRecord::unconfirmed, &SearchRecord::known})
    into.*count += more.*count;
  into.seconds += more.seconds;
  if (more.end == "failure" || more.end == "interrupt") into.end = more.end;
  add_counts(into.declined, more.declined);
  add_counts(into.paths, more.paths);
  for (const auto& [name, sizes] : more.sizes) add_sizes(into.sizes[name], sizes);
  for (const auto& [name, count] : more.variations) into.variations[name] += count;
  for (const auto& [name, range] : more.scalars) {
    for (const double end : range) into.add_scalar(name, end);
  }
  std::ranges::copy_if(more.changes, std::back_inserter(into.changes), [&](const PathChange& one) {
    return std::ranges::count(into.changes, one) == 0;
  });
  std::ranges::copy_if(more.notes, std::back_inserter(into.notes), [&](const std::string& one) {
    return std::ranges::count(into.notes, one) == 0;
  });
}

}  // namespace

void SizeCoverage::add(int64_t size) {
  SizeCoverage one{size, size, std::vector<int64_t>(std::bit_width<uint64_t>(size | 1))};
  one.cases.back() = 1;
  add_sizes(*this, one);
}

void SearchRecord::add_scalar(const std::string& name, double value) {
  auto& [low, high] = scalars.emplace(name, std::array{value, value}).first->second;
  low = std::min(low, value);
  high = std::max(high, value);
}

std::vector<SearchRecord> combined(const std::vector<SearchRecord>& records) {
  const auto key = [](const SearchRecord& r) {
    return std::tie(r.op, r.kernel, r.device, r.is_sweep);
  };
  std::vector<SearchRecord> all;
  for (const SearchRecord& record : records) {
    const auto found = std::ranges::find(all, key(record), key);
    if (found == all.end()) {
      all.push_back(record);
    } else {
      add_record(*found, record);
    }
  }
  return all;
}

}  // namespace guardbit::harness
