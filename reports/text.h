// Making anyone's text safe to put in a document, where it must stay text.
#pragma once

#include <string>
#include <string_view>

namespace guardbit::reports {

/// Valid UTF-8 that XML can hold, with no control character but line ends and none that reorders
/// the text around it.
std::string legible(const std::string& text);

/// Legible text of at most about `bytes`, with an ellipsis where it was cut.
std::string clipped(const std::string& text, size_t bytes);

/// Markdown for a short text within a line. Nothing inside it is markup, a link or a mention.
std::string code_span(const std::string& text);
/// The same, for a cell of a table.
std::string code_cell(const std::string& text);
/// The same, for whole lines.
std::string code_block(const std::string& text);

}  // namespace guardbit::reports
