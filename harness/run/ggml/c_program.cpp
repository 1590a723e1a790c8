#include "harness/run/ggml/c_program.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <algorithm>
#include <cctype>
#include <cmath>
#include <regex>

#include "harness/checks/elements.h"
#include "harness/probes/ggml/node_mapping.h"
#include "harness/verdict/contract.h"
#include "reports/bug_report.h"

namespace guardbit::harness {
namespace {

constexpr size_t kLongestDataLine = 96;

// $name stands for a source or a setting.
const std::map<std::string, std::string> kCalls{
    {"MUL_MAT", "ggml_mul_mat(ctx, $w, $x)"},
    {"MUL_MAT_ID", "ggml_mul_mat_id(ctx, $w, $x, $ids)"},
    {"FLASH_ATTN_EXT",
     "ggml_flash_attn_ext(ctx, $q, $k, $v, $mask, $scale, $max_bias, $softcap);\n"
     "  ggml_flash_attn_ext_add_sinks(out, $sinks)"},
    {"SOFT_MAX",
     "ggml_soft_max_ext(ctx, $x, $mask, $scale, $max_bias);\n"
     "  ggml_soft_max_add_sinks(out, $sinks)"},
    {"RMS_NORM", "ggml_rms_norm(ctx, $x, $eps)"},
    {"ROPE",
     "ggml_rope_ext(ctx, $x, $positions, $factors, $n_dims, $neox * GGML_ROPE_TYPE_NEOX,\n"
     "      $n_ctx_orig, $freq_base, $freq_scale, $ext_factor, $attn_factor, $beta_fast, "
     "$beta_slow)"},
    {"SWIGLU_OAI", "ggml_swiglu_oai(ctx, $x, $up, $alpha, $limit)"},
    {"ADD", "ggml_add(ctx, $a, $b)"},
    {"SUB", "ggml_sub(ctx, $a, $b)"},
    {"MUL", "ggml_mul(ctx, $a, $b)"},
    {"DIV", "ggml_div(ctx, $a, $b)"},
    {"CPY", "ggml_cast(ctx, $x, $to_float16 ? GGML_TYPE_F16 : GGML_TYPE_F32)"}};

std::string c_number(double x) {
  if (std::isnan(x)) return "NAN";
  if (x == 0 && std::signbit(x)) return "-0.0";
  return std::isinf(x) ? (x < 0 ? "-INFINITY" : "INFINITY") : fmt::format("{:.9g}", x);
}

std::string c_type(const std::string& type) {
  std::string name = "GGML_TYPE_" + type;
  for (char& c : name) c = static_cast<char>(std::toupper(c));
  return name;
}

std::string call_in_c(const ggml::Node& node, const Inputs& inputs) {
  const bool has_up = inputs.tensors.contains("up");
  std::string call = kCalls.contains(node.op) ? kCalls.at(node.op)
                     : has_up ? fmt::format("ggml_glu_split(ctx, $x, $up, GGML_GLU_OP_{})", node.op)
                              : fmt::format("ggml_glu(ctx, $x, GGML_GLU_OP_{}, $swapped)", node.op);
  if (inputs.tensors.contains("weight")) call = fmt::format("ggml_mul(ctx, {}, $weight)", call);
  // The function that sets it has another name from ggml 1.0 on.
  if (inputs.scalars.value("precise", false))
    call +=
        fmt::format(";\n  out->op_params[{}] = GGML_PREC_F32", node.op == "FLASH_ATTN_EXT" ? 3 : 0);
  static const std::regex placeholder(R"(\$(\w+))");
  for (std::smatch found; std::regex_search(call, found, placeholder);) {
    const std::string name = found.str(1);
    call = found.prefix().str() +
           (node.settings.contains(name)    ? c_number(node.settings.at(name))
            : inputs.tensors.contains(name) ? name
                                            : "NULL") +
           found.suffix().str();
  }
  return "  struct ggml_tensor* out = " + call + ";\n";
}

constexpr const char* kRepacking =
    R"(  ggml_backend_dev_get_extra_bufts_t extra = ggml_backend_reg_get_proc_address(
      ggml_backend_dev_backend_reg(device), "ggml_backend_dev_get_extra_bufts");
  for (ggml_backend_buffer_type_t* type = extra(device); *type && !w->data; ++type) {
    ggml_backend_buffer_t buffer = w->buffer =
        ggml_backend_buft_alloc_buffer(*type, ggml_backend_buft_get_alloc_size(*type, w));
    const bool is_supported = ggml_backend_supports_op(backend, out);
    w->buffer = NULL;
    if (is_supported) ggml_backend_tensor_alloc(buffer, w, ggml_backend_buffer_get_base(buffer));
  }
  if (!w->data) return puts("The device cannot repack these weights."), 2;
)";

class Program {
 public:
  void add_source(const std::string& name, const ggml::Tensor& tensor, const ggml::Bytes& bytes) {
    const auto [values, block_bytes] = find_ggml_type(tensor.type)->block();
    const auto& [ne0, ne1, ne2, ne3] = tensor.sizes;
    const auto& [nb0, nb1, nb2, nb3] = tensor.strides;
    const bool is_view = nb1 != ne0 / values * nb0 || nb2 != ne1 * nb1;
    const std::string stored = is_view ? name + "_all" : name;
    const std::string sizes = fmt::format("{}", fmt::join(tensor.sizes, ", "));
    graph +=
        fmt::format("  struct ggml_tensor* {} = ggml_new_tensor_{}d(ctx, {}, {});\n", stored,
                    is_view ? 1 : 4, c_type(tensor.type),
                    is_view ? std::to_string(std::ssize(bytes) / block_bytes * values) : sizes);
    if (is_view) {
      graph += fmt::format("  struct ggml_tensor* {} = ggml_view_4d(ctx, {}, {}, {}, {}, {}, 0);\n",
                           name, stored, sizes, nb1, nb2, nb3);
    }
    uploads += fmt::format("  ggml_backend_tensor_set({0}, {1}_data, 0, sizeof {1}_data);\n",
                           stored, name);
    const HostTensor floats{DType::kFloat32, {std::ssize(bytes) / 4}, bytes};
    Names items;
    for (int64_t i = 0; i < std::ssize(bytes); ++i) {
      if (tensor.type != "f32") items.push_back(std::to_string(static_cast<int>(bytes[i])));
      if (tensor.type == "f32" && i % 4 == 0) items.push_back(c_number(floats.at(i / 4)));
    }
    add_array(tensor.type == "f32" ? "float" : "unsigned char", name + "_data", items);
  }

  void add_array(const char* type, const std::string& name, const Names& items) {
    const std::string head = fmt::format("static const {} {}[{}]", type, name, items.size());
    declarations += head + ";\n";
    definitions += head + " = {";
    for (size_t used = kLongestDataLine; const std::string& item : items) {
      if (used + item.size() >= kLongestDataLine) {
        definitions += "\n ";
        used = 0;
      }
      definitions += " " + item + ",";
      used += item.size() + 2;
    }
    definitions += "\n};\n";
  }

  std::string graph;
  std::string uploads;
  std::string declarations;
  std::string definitions;
};

// The values of a result, in the order in which ggml holds them.
Names in_ggml_order(const NodeCall& call, int64_t size,
                    const std::function<double(int64_t)>& value) {
  const int64_t width = size / std::ssize(call.result_lines);
  Names items(size);
  for (int64_t i = 0; i < size; ++i)
    items[call.result_lines[i / width] * width + i % width] = c_number(value(i));
  return items;
}

}  // namespace

std::string c_program_of(const Bundle& bundle) {
  const auto& [c, outputs, result] = bundle.failure;
  const Op& op = op_of(c);
  const NodeCall call(c, *c.given);
  const Oracle oracle(op, *c.given, c.options,
                      contract_for(call.result_dtype, result.contract, std::nullopt));
  Program program;
  for (const auto& [n, tensor] : call.node.sources)
    program.add_source(mapping_of(op).sources[n].argument, tensor, call.sources.at(n));
  program.graph += call_in_c(call.node, *c.given) + (call.node.is_repacked ? kRepacking : "");

  const reference::Array& right = oracle.outputs()[0];
  for (const auto& [name, end] : {std::pair("low", &Interval::low), {"high", &Interval::high}}) {
    program.add_array("float", name, in_ggml_order(call, right.size(), [&, end = end](int64_t i) {
                        return Interval(right.data[i], right.data[i].radius, oracle.format(0)).*end;
                      }));
  }
  const std::string value =
      call.result_dtype == DType::kFloat16 ? "ggml_fp16_to_fp32(got[i])" : "got[i]";
  const std::string& check = result.findings[0].check;
  std::string ending;
  if ((check == "noise" || check == "bias") && outputs.size() == 1 &&
      outputs[0].size() == right.size()) {
    program.add_array("float", "reported", in_ggml_order(call, right.size(), [&](int64_t i) {
                        return bundle.failure.outputs[0].at(i);
                      }));
    ending = fmt::format(
        "  int same = 0;\n  for (int i = 0; i < ggml_nelements(out); ++i) same += {} == "
        "reported[i];\n"
        "  if (same == ggml_nelements(out))\n"
        "    return puts(\"The result is as reported, with errors that rounding does not "
        "explain.\"), 1;\n",
        value);
  } else if (check == "memory" || check == "bits") {
    ending = "  puts(\"Only `guardbit repro` can see the failure that was reported.\");\n";
  }
  const std::string& device = bundle.settings.device;
  return fmt::format(
      fmt::runtime(reports::kGgmlProgram), fmt::arg("declarations", program.declarations),
      fmt::arg("device", std::regex_replace(device.substr(device.find(':') + 1),
                                            std::regex(R"([^\w.:-])"), "_")),
      fmt::arg("graph", program.graph), fmt::arg("uploads", program.uploads),
      fmt::arg("element", call.result_dtype == DType::kFloat16 ? "ggml_fp16_t" : "float"),
      fmt::arg("value", value), fmt::arg("ending", ending),
      fmt::arg("definitions", program.definitions));
}

}  // namespace guardbit::harness
