#include "harness/probes/torch/kernel.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <fmt/format.h>
#include <regex>

namespace guardbit::harness {
namespace {

std::map<std::string, std::function<Kernel(const Op&)>>& registered() {
  static auto* kernels = new std::map<std::string, std::function<Kernel(const Op&)>>;
  return *kernels;
}

c10::OperatorHandle find_operator(std::string name, const Op& op) {
  name = std::regex_replace(name, std::regex(R"(^torch\.ops\.(\w+)\.)"), "$1::");
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  const auto find = [&](const std::string& full) {
    const size_t dot = full.find('.');
    return dispatcher.findSchema(
        {full.substr(0, dot), dot == std::string::npos ? "" : full.substr(dot + 1)});
  };
  if (const auto handle = find(name + "." + op.name)) return *handle;
  if (const auto handle = find(name)) return *handle;

  Names known;
  for (const auto& [other, make] : registered()) known.push_back(other);
  for (const c10::OperatorName& other : dispatcher.getAllOpNames()) {
    const bool default_overload = other.overload_name.empty() || other.overload_name == op.name;
    known.push_back(default_overload ? other.name : other.name + "." + other.overload_name);
  }
  const std::string spelt = pick("kernel", name, known);
  if (registered().contains(spelt))
    throw UsageError(fmt::format("unknown kernel \"{}\"; did you mean \"{}\"?", name, spelt));
  if (spelt == name) throw UsageError(fmt::format("the kernel {} has no schema", name));
  return find_operator(spelt, op);
}

Json to_json(const c10::IValue& value) {
  if (value.isNone()) return nullptr;
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return value.toInt();
  if (value.isDouble()) return value.toDouble();
  return value.isString() ? value.toStringRef() : c10::str(value);
}

c10::IValue to_ivalue(const Json& value, const c10::Argument& parameter) {
  const auto takes = [&](const c10::TypePtr& type) { return type->isSubtypeOf(*parameter.type()); };
  if (value.is_null() && takes(c10::NoneType::get())) return {};
  if (value.is_boolean() && takes(c10::BoolType::get())) return value.get<bool>();
  if (value.is_number_integer() && takes(c10::IntType::get())) return value.get<int64_t>();
  if (value.is_number() && takes(c10::FloatType::get())) return value.get<double>();
  if (value.is_string() && takes(c10::StringType::get())) return value.get<std::string>();
  if (value.is_string() && takes(c10::DeviceObjType::get()))
    return c10::Device(lowercase(plain(value)));
  throw UsageError(fmt::format("the option {} takes {}, not {}", parameter.name(),
                               parameter.type()->annotation_str(), to_text(value)));
}

}  // namespace

void register_kernel(const std::string& name, std::function<Kernel(const Op&)> make) {
  registered()[name] = std::move(make);
}

Names kernel_names() {
  Names names;
  for (const auto& [name, make] : registered()) names.push_back(name);
  for (const c10::OperatorName& op : c10::Dispatcher::singleton().getAllOpNames())
    names.push_back(op.overload_name.empty() ? op.name : op.name + "." + op.overload_name);
  std::ranges::sort(names);
  return names;
}

Kernel find_kernel(const std::string& name, const Op& op) {
  if (registered().contains(name)) return registered().at(name)(op);
  const c10::OperatorHandle handle = find_operator(name, op);
  const std::vector<c10::Argument>& parameters = handle.schema().arguments();
  const auto mismatch = [&] {
    Names wanted;
    for (const Argument& argument : op.arguments) wanted.push_back(argument.name);
    return UsageError(fmt::format("{} does not take the arguments of {} ({})",
                                  c10::str(handle.schema()), op.name, join(wanted)));
  };
  const size_t count = op.kernel_arguments();
  if (parameters.size() < count) throw mismatch();

  Kernel kernel;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const bool is_tensor = parameters[i].type()->isSubtypeOf(*c10::OptionalType::ofTensor());
    if (i < count) {
      const bool is_none = op.arguments[i].optional && op.arguments[i].is_fixed;
      if (!is_none && is_tensor != op.arguments[i].is_tensor()) throw mismatch();
    } else if (!parameters[i].default_value()) {
      throw mismatch();
    } else if (!is_tensor) {
      kernel.defaults[parameters[i].name()] = to_json(*parameters[i].default_value());
    }
  }
  kernel.call = [handle](std::vector<c10::IValue> stack, const Json& options) {
    const std::vector<c10::Argument>& all = handle.schema().arguments();
    for (size_t i = stack.size(); i < all.size(); ++i) {
      const bool set = options.contains(all[i].name());
      stack.push_back(set ? to_ivalue(options[all[i].name()], all[i]) : *all[i].default_value());
    }
    handle.callBoxed(stack);
    std::vector<at::Tensor> outputs;
    for (const c10::IValue& result : stack) {
      const auto tensors =
          result.isTensorList() ? result.toTensorVector() : std::vector{result.toTensor()};
      outputs.insert(outputs.end(), tensors.begin(), tensors.end());
    }
    return outputs;
  };
  return kernel;
}

}  // namespace guardbit::harness
