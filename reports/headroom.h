// How large each value of a call gets, and whether the 16-bit formats can hold it.
#pragma once

#include <string>

#include "reference/evaluator.h"

namespace guardbit::reports {

class HeadroomTable {
 public:
  HeadroomTable();

  /// `noun` names what the first axis counts.
  void add(const reference::Intermediate& value, const std::string& noun);
  void add(const std::string& name, const reference::Shape& shape,
           const std::vector<double>& values, const std::string& noun);

  std::string text() const;

 private:
  std::string text_;
};

}  // namespace guardbit::reports
