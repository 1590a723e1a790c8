// A bundle as a stand-alone PyTorch script. The bundle's text enters it only as string literals, or
// as names that are plain identifiers.
#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <regex>

#include "harness/checks/elements.h"
#include "harness/run/repro/export.h"
#include "harness/verdict/contract.h"
#include "reports/bug_report.h"

namespace guardbit::harness {
namespace {

constexpr int64_t kLongestList = 256;

std::string literal(const Json& value) {
  if (value.is_null()) return "None";
  if (value.is_boolean()) return value == true ? "True" : "False";
  if (value.is_primitive())
    return value.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
  Names items;
  for (const Json& item : value) items.push_back(literal(item));
  return "[" + join(items) + "]";
}

std::string data_of(const HostTensor& tensor, bool as_bytes) {
  const auto number = [&](int64_t i) {
    const double x = tensor.at(i);
    return std::isnan(x) ? "nan" : fmt::format("{}", x);
  };
  bool constant = tensor.size() > 1 && !as_bytes;
  for (int64_t i = 1; constant && i < tensor.size(); ++i)
    constant = std::ranges::equal(tensor.element_bytes(i), tensor.element_bytes(0));
  if (constant) return fmt::format("[{}] * {}", number(0), tensor.size());
  if (tensor.size() == 0 || (tensor.size() <= kLongestList && !as_bytes)) {
    Names numbers;
    for (int64_t i = 0; i < tensor.size(); ++i) numbers.push_back(number(i));
    return "[" + join(numbers) + "]";
  }
  std::string hex;
  for (const std::byte b : tensor.bytes)
    fmt::format_to(std::back_inserter(hex), "{:02x}", static_cast<int>(b));
  return '"' + hex + '"';
}

std::string tensor_call(const HostTensor& tensor, const std::string& more = "",
                        bool as_bytes = false) {
  return fmt::format("tensor({}, torch.{}, {}{})", data_of(tensor, as_bytes), name_of(tensor.dtype),
                     to_string(tensor.shape), more);
}

std::string define_arguments(const Op& op, const Inputs& inputs) {
  std::string text;
  for (const Argument& argument : op.arguments) {
    const std::string& name = argument.name;
    std::string value = literal(inputs.scalars.value(name, Json()));
    if (argument.kind == Kind::kDType)
      value = "torch." + name_of(parse_dtype(plain(inputs.scalars[name])));
    if (inputs.tensors.contains(name)) {
      const auto where = inputs.strides.find(name);
      const std::string strides =
          where == inputs.strides.end()
              ? ""
              : fmt::format(", {}, {}", to_string(where->second.strides), where->second.offset);
      value = tensor_call(inputs.tensors.at(name), strides + ", device=device",
                          argument.kind == Kind::kBytes);
    }
    text += fmt::format("{} = {}\n", name, value);
  }
  return text;
}

// A call with its backward pass, and its results as a list. None is left without an axis.
std::string with_listed_results(const std::string& call, const Op& op) {
  std::string text;
  Names leaves;
  for (const std::string& name : op.differentiated) {
    leaves.push_back(fmt::format("LEAVES[{}]", leaves.size()));
    text += std::ranges::count(op.outputs, name, &OutputSpec::written) == 0
                ? fmt::format("LEAVES.append({}.requires_grad_())\n", name)
                : fmt::format(
                      "LEAVES.append({0}.clone().requires_grad_())\n{0}.copy_(LEAVES[-1])\n", name);
  }
  if (!leaves.empty()) text = "LEAVES = []\n" + text;
  const bool is_only_written = op.outputs[0].written.has_value();
  text += call + (is_only_written ? "result = []\n" : "result = listed(result)\n");
  if (const std::string written = join(op.written_arguments()); !written.empty()) {
    text += fmt::format(
        "result = [each for each in result if all(each is not x for x in [{0}])] + [{0}]\n",
        written);
  }
  Names roots;
  Names seeds;
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    if (!op.outputs[i].gradient) continue;
    roots.push_back(fmt::format("result[{}]", i));
    seeds.push_back(op.outputs[i].gradient.value_or(""));
  }
  if (!roots.empty()) {
    text += fmt::format("result += torch.autograd.grad([{}], [{}], [{}], materialize_grads=True)\n",
                        join(roots), join(leaves), join(seeds));
  }
  return text + "result = [torch.atleast_1d(each.detach()) for each in result]\n";
}

std::optional<std::string> stock_call_in_python(const std::string& kernel) {
  static const std::map<std::string, std::string> calls{
      {"stock::softmax", "torch.softmax(x, -1)"},
      {"stock::log_softmax", "torch.log_softmax(x, -1)"},
      {"stock::rms_norm", "torch.nn.functional.rms_norm(x, weight.shape, weight, eps)"},
      {"stock::layer_norm", "torch.nn.functional.layer_norm(x, weight.shape, weight, bias, eps)"},
      {"stock::attention", "torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)"},
      {"stock::cast", "x.to(dtype)"}};
  return calls.contains(kernel) ? std::optional(calls.at(kernel)) : std::nullopt;
}

// A part of Op::structure, as Python.
std::string expression_of(const Json& part, const Op& op, int depth = 0) {
  if (depth > 32) throw UsageError("the arguments are nested too deeply");
  if (part.is_number_integer()) return op.arguments.at(part).name;
  if (part.contains("value")) return literal(part["value"]);
  Names items;
  for (const auto& [key, item] : (part.is_array() ? part : part.at("dict")).items()) {
    items.push_back((part.is_array() ? "" : literal(key) + ": ") +
                    expression_of(item, op, depth + 1));
  }
  return part.is_array() ? "[" + join(items) + "]" : "{" + join(items) + "}";
}

// The lines that get hold of the kernel and call it.
std::string call_kernel(const Bundle& bundle, const Op& op) {
  const Case& c = bundle.failure.c;
  if (const auto call = stock_call_in_python(c.kernel)) return "result = [" + *call + "]\n";
  static const std::regex identifier(R"([A-Za-z_]\w{0,99})");
  Names arguments;
  for (size_t i = 0; i < op.kernel_arguments(); ++i) arguments.push_back(op.arguments[i].name);
  std::string callee = "kernel";
  if (!op.structure.is_null()) {
    arguments = {"*" + expression_of(op.structure.at("args"), op),
                 "**" + expression_of(op.structure.at("kwargs"), op)};
    if (const Json& weights = op.structure.at("weights"); !weights.at("dict").empty())
      callee = fmt::format("with_weights(kernel, {})", expression_of(weights, op));
  }
  for (const auto& [name, value] : c.options.items()) {
    if (bundle.failure.result.behaviour.options.contains(name) && name.size() < 100 &&
        std::regex_match(name, identifier))
      arguments.push_back(name + "=" + literal(value));
  }
  std::string text = fmt::format("kernel = NotImplemented  # Put the kernel here. It was {}.\n",
                                 literal(c.kernel));
  std::smatch name;
  static const std::regex dispatcher_op(
      R"((?:torch\.ops\.)?([A-Za-z_]\w*)(?:::|\.)([A-Za-z_]\w*)(\.[A-Za-z_]\w*)?)");
  if (bundle.settings.origin == Origin::kNamed && c.kernel.size() < 200 &&
      std::regex_match(c.kernel, name, dispatcher_op)) {
    text = fmt::format("kernel = torch.ops.{}.{}{}\n", name.str(1), name.str(2), name.str(3));
    if (!bundle.settings.libraries.empty()) {
      text = fmt::format("# First load {}, with torch.ops.load_library or import.\n{}",
                         literal(bundle.settings.libraries), text);
    } else if (name[1] != "aten") {
      text = "import guardbit  # It holds this kernel.  # noqa: E402, F401\n\n" + text;
    }
  }
  return text + with_listed_results(fmt::format("result = {}({})\n", callee, join(arguments)), op);
}

// One end of each element's worst-case interval.
HostTensor limit_of(const reference::Array& right, const reference::Format& format,
                    double Interval::* end) {
  HostTensor limit = HostTensor::generate(DType::kFloat64, {right.size()}, [&](int64_t, int64_t k) {
    return Interval(right.data[k], right.data[k].radius, format).*end;
  });
  limit.shape = right.shape;
  return limit;
}

std::string check_outputs(const Bundle& bundle, const Op& op) {
  const auto& [c, outputs, result] = bundle.failure;
  const Oracle oracle(op, *c.given, c.options,
                      contract_for(op.working_dtype(*c.given, c.options), c.contract,
                                   bundle.settings.info.tensor_core));
  const std::string& check = result.findings[0].check;
  const bool statistical =
      (check == "noise" || check == "bias") && outputs.size() == oracle.outputs().size();
  std::string text;
  for (size_t i = 0; i < oracle.outputs().size(); ++i) {
    const std::string& name = op.outputs[i].name;
    std::string got = fmt::format("result[{}]", i);
    if (op.definition->output_dtype(*c.given, i)) {
      got += fmt::format(".contiguous().flatten().view(torch.{}).view({})",
                         name_of(oracle.dtype(i)), to_string(oracle.outputs()[i].shape));
    } else if (is_opaque(oracle.dtype(i))) {
      got += ".view(torch.uint8)";
    }
    const bool blamed = op.outputs.size() == 1 || (result.errors && result.errors->output == name);
    text +=
        fmt::format("\nlow = {}\nhigh = {}\ncheck(\"{}\", {}, low, high{})\n",
                    tensor_call(limit_of(oracle.outputs()[i], oracle.format(i), &Interval::low)),
                    tensor_call(limit_of(oracle.outputs()[i], oracle.format(i), &Interval::high)),
                    name, got, statistical && blamed ? ", " + tensor_call(outputs[i]) : "");
  }
  const bool is_one_plain_call = c.given->earlier.empty() && c.mode.empty();
  if (is_one_plain_call && (check == "crash" || (std::ranges::count(kChecks, check) > 0 &&
                                                 related_checks(check, "bound"))))
    return text + "print(\"The result is right.\")\n";
  return text +
         fmt::format(
             "print(\"The values are right. Only `guardbit repro` can see this failure:\", {})\n",
             literal(result.findings[0].message));
}

}  // namespace

std::string script_of(const Bundle& bundle) {
  const Op& op = op_of(bundle.failure.c);
  const std::string& kind = bundle.settings.info.kind;
  return fmt::format("{}\n\ndevice = {}\n{}\n{}{}", reports::kScriptPreamble,
                     literal(kind == "cuda" || kind == "mps" ? kind : "cpu"),
                     define_arguments(op, inputs_as_laid_out(bundle.failure.c)),
                     call_kernel(bundle, op), check_outputs(bundle, op));
}

}  // namespace guardbit::harness
