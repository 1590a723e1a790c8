// The comparison of two runs, in words.
#include <fmt/format.h>
#include <algorithm>

#include "reports/comparison.h"
#include "reports/text.h"

namespace guardbit::reports {
namespace {

using harness::counted;
using harness::join;
using harness::Names;

constexpr std::array kSides{"first", "second"};

// A heading, and the first few of its items. Both forms have the same ones.
struct List {
  std::string heading;
  std::string remark;
  std::vector<Difference> items;  // Those with no `before` or `after` are a bare subject.
};

std::string tally(const std::map<std::string, int64_t>& counts) {
  Names parts;
  for (const auto& [what, count] : counts) parts.push_back(fmt::format("{} {}", count, what));
  return join(parts);
}

std::string not_compared(const Aspect& aspect) {
  int64_t total = 0;
  for (const auto& [reason, count] : aspect.not_compared) total += count;
  if (aspect.not_compared.size() == 1)
    return fmt::format("{} ({})", total, aspect.not_compared.begin()->first);
  return total == 0 ? "0" : fmt::format("{} ({})", total, tally(aspect.not_compared));
}

std::vector<List> lists_of(const Comparison& comparison) {
  std::vector<List> lists{{"Environment", "", comparison.environment}};
  for (const size_t side : {0, 1}) {
    List& list =
        lists.emplace_back(List{fmt::format("The {} run is not whole", kSides[side]), "", {}});
    for (const harness::Finding& gap : comparison.gaps[side])
      list.items.push_back({gap.message, "", ""});
  }
  for (const Aspect& aspect : comparison.aspects) {
    std::map<std::string, int64_t> by_op;
    for (const Difference& difference : aspect.differences) ++by_op[difference.op];
    lists.push_back({fmt::format("Different {} in {}", aspect.name,
                                 counted(std::ssize(aspect.differences), "case")),
                     tally(by_op), aspect.differences});
  }
  for (const size_t side : {0, 1}) {
    const Names& cases = comparison.only_in[side];
    List& list = lists.emplace_back(
        List{fmt::format("{} only in the {} run", counted(std::ssize(cases), "case"), kSides[side]),
             "",
             {}});
    for (const std::string& name : cases) list.items.push_back({name, "", ""});
  }
  std::erase_if(lists, [](const List& list) { return list.items.empty(); });
  return lists;
}

const char* headline(const Comparison& comparison) {
  if (comparison.differs()) return "The runs differ";
  const auto is_whole = [](const Aspect& aspect) { return aspect.not_compared.empty(); };
  return std::ranges::all_of(comparison.aspects, is_whole)
             ? "The runs agree"
             : "The runs agree in what could be compared";
}

bool is_bare(const Difference& item) { return item.before.empty() && item.after.empty(); }

}  // namespace

std::string describe(const Comparison& comparison, size_t most_listed) {
  std::string text;
  for (const auto& [heading, remark, items] : lists_of(comparison)) {
    text += fmt::format("{}{}{}\n", heading, remark.empty() ? "" : ": ", remark);
    for (size_t i = 0; i < std::min(items.size(), most_listed); ++i) {
      const Difference& item = items[i];
      text += is_bare(item) ? fmt::format("  {}\n", item.subject)
                            : fmt::format("  {}: {} → {}\n", item.subject, item.before, item.after);
    }
    if (items.size() > most_listed)
      text += fmt::format("  and {} more; --verbose lists all\n", items.size() - most_listed);
    text += '\n';
  }
  const auto add_row = [&](const auto&... cells) {
    text += fmt::format("{:12} {:>8} {:>10}   {}\n", cells...);
  };
  add_row("", "same", "different", "not compared");
  for (const Aspect& aspect : comparison.aspects)
    add_row(aspect.name, aspect.same, aspect.differences.size(), not_compared(aspect));
  return legible(text + fmt::format("\n{}. {} in both, on {}.\n", headline(comparison),
                                    counted(comparison.common_cases, "case"),
                                    join(comparison.device_pairs)));
}

std::string as_markdown(const Comparison& comparison, size_t most_listed) {
  std::string text = fmt::format(
      "### {}\n\n{} in both, on {}.\n\n| | Same | Different | Not compared |\n|---|--:|--:|---|\n",
      headline(comparison), counted(comparison.common_cases, "case"),
      code_span(join(comparison.device_pairs)));
  for (const Aspect& aspect : comparison.aspects) {
    text += fmt::format("| {} | {} | {} | {} |\n", aspect.name, aspect.same,
                        aspect.differences.size(), not_compared(aspect));
  }
  for (const auto& [heading, remark, items] : lists_of(comparison)) {
    text += fmt::format("\n**{}**{}\n\n", heading, remark.empty() ? "" : ": " + code_span(remark));
    for (size_t i = 0; i < std::min(items.size(), most_listed); ++i) {
      const Difference& item = items[i];
      text += "- " + code_span(item.subject);
      if (!is_bare(item))
        text += fmt::format(": {} → {}", code_span(item.before), code_span(item.after));
      text += '\n';
    }
    if (items.size() > most_listed)
      text += fmt::format("- and {} more\n", items.size() - most_listed);
  }
  return text;
}

}  // namespace guardbit::reports
