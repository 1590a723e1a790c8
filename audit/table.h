// The audit as text or Markdown: a line for each kernel, and the totals.
#pragma once

#include <string>
#include <vector>

#include "audit/auditor.h"

namespace guardbit::audit {

class Table {
 public:
  Table(Settings settings, bool markdown) : settings_(std::move(settings)), markdown_(markdown) {}

  std::string heading() const;
  std::string line(const Outcome& outcome) const;
  std::string totals(const std::vector<Outcome>& outcomes) const;

 private:
  std::string row(const harness::Names& cells, const std::vector<size_t>& widths) const;
  std::string head(const harness::Names& cells, const std::vector<size_t>& widths) const;

  Settings settings_;
  bool markdown_;
};

/// Why the audit fails; nothing if it holds.
harness::Names complaints(const std::vector<Outcome>& outcomes);

}  // namespace guardbit::audit
