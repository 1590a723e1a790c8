#include "reports/text.h"

#include <algorithm>
#include <array>

#include "harness/base/names.h"

namespace guardbit::reports {
namespace {

constexpr size_t kLongestSpan = 300;

// The first and last of each range, in UTF-8: the C1 controls, line separators and changes of
// direction, and the two non-characters that XML forbids.
constexpr std::array<std::array<std::string_view, 2>, 4> kUnwanted{
    {{"\xC2\x80", "\xC2\x9F"},
     {"\xE2\x80\xA8", "\xE2\x80\xAE"},  // NOLINT(*-misleading-bidirectional)
     {"\xE2\x81\xA6", "\xE2\x81\xA9"},  // NOLINT(*-misleading-bidirectional)
     {"\xEF\xBF\xBE", "\xEF\xBF\xBF"}}};

// More backticks than any run of them in the text.
std::string fence_for(std::string_view text, size_t least) {
  size_t run = 0;
  for (const char c : text) {
    run = c == '`' ? run + 1 : 0;
    least = std::max(least, run + 1);
  }
  return std::string(least, '`');  // NOLINT(*-braced-init-list)
}

}  // namespace

std::string legible(const std::string& text) {
  if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; }))
    return harness::printable(text);
  const std::string valid = harness::printable(harness::Json::parse(harness::to_text(text)));
  std::string out;
  for (std::string_view rest = valid; !rest.empty();) {
    const auto unwanted = std::ranges::find_if(kUnwanted, [&](const auto& range) {
      const std::string_view next = rest.substr(0, range[0].size());
      return range[0] <= next && next <= range[1];
    });
    out += unwanted == kUnwanted.end() ? rest.substr(0, 1) : "\uFFFD";
    rest.remove_prefix(unwanted == kUnwanted.end() ? 1 : unwanted->front().size());
  }
  return out;
}

std::string clipped(const std::string& text, size_t bytes) {
  std::string out = legible(text.substr(0, bytes + 4));
  if (out.size() <= bytes) return out;
  while (bytes > 0 && (out[bytes] & 0xC0) == 0x80) --bytes;
  return out.substr(0, bytes) + "…";
}

std::string code_span(const std::string& text) {
  std::string line = clipped(text, kLongestSpan);
  std::ranges::replace(line, '\n', ' ');
  const std::string fence = fence_for(line, 1);
  // Markdown takes one space off each end, if both have one.
  const std::string pad = fence.size() > 1 || line.empty() ? " " : "";
  return fence + pad + line + pad + fence;
}

std::string code_cell(const std::string& text) {
  std::string cell;
  for (const char c : code_span(text)) cell += c == '|' ? "\\|" : std::string(1, c);
  return cell;
}

std::string code_block(const std::string& text) {
  const std::string lines = legible(text);
  const std::string fence = fence_for(lines, 3);
  return fence + "text\n" + lines + (lines.ends_with('\n') ? "" : "\n") + fence + "\n";
}

}  // namespace guardbit::reports
