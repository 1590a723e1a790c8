// A place in a JSON file that a person wrote. Every complaint names the file and the place.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "harness/base/json.h"
#include "harness/base/names.h"

namespace guardbit::harness {

class Node {
 public:
  Node(const Json& value, std::string file, std::string place = "")
      : value_(&value), file_(std::move(file)), place_(std::move(place)) {}

  const Json& json() const { return *value_; }
  const std::string& file() const { return file_; }
  const std::string& place() const { return place_; }

  [[noreturn]] void fail(const std::string& problem) const;

  /// An object's members, under the spelling that `valid` gives their keys. With no valid keys
  /// given, any key is kept as it is.
  std::map<std::string, Node> members(const Names* valid = nullptr) const;
  std::map<std::string, Node> members(const Names& valid) const { return members(&valid); }

  /// A list's items; anything else counts as a list of one. An empty list is an error.
  std::vector<Node> items() const;

  std::string text() const;
  /// The one of `valid` that this text spells. Dtypes may go by any of their names.
  std::string choice(std::string_view kind, const Names& valid) const;
  bool flag() const;
  int64_t integer(int64_t low, int64_t high) const;
  double number() const;

 private:
  [[noreturn]] void fail_type(std::string_view wanted) const;
  std::string pick_here(std::string_view kind, std::string_view name, const Names& valid) const;

  const Json* value_;
  std::string file_;
  std::string place_;
};

using Members = std::map<std::string, Node>;

/// The member with this key, or null.
const Node* find(const Members& members, const std::string& key);

/// The member with this key, of `object`; if it has none, that is an error.
const Node& require(const Node& object, const Members& members, const std::string& key);

}  // namespace guardbit::harness
