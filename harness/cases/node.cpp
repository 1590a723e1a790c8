#include "harness/cases/node.h"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>

#include "harness/tensors/host_tensor.h"

namespace guardbit::harness {

void Node::fail(const std::string& problem) const {
  throw UsageError(fmt::format("{}: {}{}{}", file_, place_, place_.empty() ? "" : ": ", problem));
}

void Node::fail_type(std::string_view wanted) const {
  fail(fmt::format("expected {}, got {:.60}", wanted, to_text(*value_)));
}

std::string Node::pick_here(std::string_view kind, std::string_view name,
                            const Names& valid) const {
  try {
    return pick(kind, name, valid);
  } catch (const UsageError& error) {
    fail(error.what());
  }
}

std::map<std::string, Node> Node::members(const Names* valid) const {
  if (!value_->is_object()) fail_type("an object");
  std::map<std::string, Node> members;
  for (const auto& [key, value] : value_->items()) {
    const std::string name = valid != nullptr ? pick_here("key", key, *valid) : key;
    const Node member(value, file_, place_.empty() ? key : place_ + "." + key);
    if (!members.emplace(name, member).second) fail(fmt::format("\"{}\" is given twice", name));
  }
  return members;
}

std::vector<Node> Node::items() const {
  if (!value_->is_array()) return {*this};
  if (value_->empty()) fail("the list is empty");
  std::vector<Node> items;
  for (const Json& item : *value_) {
    items.emplace_back(item, file_, fmt::format("{}[{}]", place_, items.size()));
  }
  return items;
}

std::string Node::text() const {
  if (!value_->is_string()) fail_type("text");
  return *value_;
}

std::string Node::choice(std::string_view kind, const Names& valid) const {
  const std::optional<DType> dtype = find_dtype(text());
  if (dtype && std::ranges::count(valid, name_of(*dtype)) > 0) return name_of(*dtype);
  return pick_here(kind, text(), valid);
}

bool Node::flag() const {
  if (!value_->is_boolean()) fail_type("true or false");
  return *value_;
}

double Node::number() const {
  if (!value_->is_number()) fail_type("a number");
  return *value_;
}

const Node* find(const Members& members, const std::string& key) {
  const auto found = members.find(key);
  return found == members.end() ? nullptr : &found->second;
}

const Node& require(const Node& object, const Members& members, const std::string& key) {
  if (!members.contains(key)) object.fail(fmt::format("the key \"{}\" is missing", key));
  return members.at(key);
}

int64_t Node::integer(int64_t low, int64_t high) const {
  const double number = value_->is_number() ? value_->get<double>() : NAN;
  if (number != std::floor(number) || number < low || number > high) {
    fail_type(fmt::format("a whole number from {} to {}", low, high));
  }
  return static_cast<int64_t>(number);
}

}  // namespace guardbit::harness
