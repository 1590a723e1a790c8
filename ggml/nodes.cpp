#include "ggml/nodes.h"

#include <algorithm>
#include <bit>
#include <cctype>

namespace guardbit::ggml {
namespace {

using Settings = std::map<std::string, double>;

// ggml 1.0 has one function for these two.
template <typename T>
void ask_for_float32_sums(T* node) {
  if constexpr (requires { ggml_prec_set_acc(node, GGML_PREC_F32); }) {
    ggml_prec_set_acc(node, GGML_PREC_F32);
  } else if (node->op == GGML_OP_MUL_MAT) {
    ggml_mul_mat_set_prec(node, GGML_PREC_F32);
  } else if (node->op == GGML_OP_FLASH_ATTN_EXT) {
    ggml_flash_attn_ext_set_prec(node, GGML_PREC_F32);
  }
}

std::string type_name(ggml_type type) {
  const char* const given = ggml_type_name(type);
  std::string name = given == nullptr ? "" : given;
  for (char& c : name) c = static_cast<char>(std::tolower(c));
  return name;
}

ggml_tensor* build_glu(ggml_context* context, const Node& node, ggml_tensor* x, ggml_tensor* up) {
  const Settings& set = node.settings;
  if (node.op == "SWIGLU_OAI")
    return ggml_swiglu_oai(context, x, up, set.at("alpha"), set.at("limit"));
  for (const ggml_glu_op op : {GGML_GLU_OP_REGLU, GGML_GLU_OP_GEGLU, GGML_GLU_OP_SWIGLU,
                               GGML_GLU_OP_GEGLU_ERF, GGML_GLU_OP_GEGLU_QUICK}) {
    if (node.op != ggml_glu_op_name(op)) continue;
    return up != nullptr ? ggml_glu_split(context, x, up, op)
                         : ggml_glu(context, x, op, set.at("swapped") != 0);
  }
  return nullptr;
}

// Where ggml.c puts them. settings_of checks that.
Settings read_settings(const ggml_tensor* node) {
  const int32_t* const whole = node->op_params;
  const auto real = [&](int n) { return std::bit_cast<float>(whole[n]); };
  switch (node->op) {
    case GGML_OP_MUL_MAT:
    case GGML_OP_MUL_MAT_ID:
      return {{"precise", whole[0] == GGML_PREC_F32}};
    case GGML_OP_FLASH_ATTN_EXT:
      return {{"scale", real(0)},
              {"max_bias", real(1)},
              {"softcap", real(2)},
              {"precise", whole[3] == GGML_PREC_F32}};
    case GGML_OP_SOFT_MAX:
      return {{"scale", real(0)}, {"max_bias", real(1)}};
    case GGML_OP_RMS_NORM:
      return {{"eps", real(0)}};
    case GGML_OP_ROPE:
      return {{"n_dims", whole[1]},     {"neox", whole[2] == GGML_ROPE_TYPE_NEOX},
              {"n_ctx_orig", whole[4]}, {"freq_base", real(5)},
              {"freq_scale", real(6)},  {"ext_factor", real(7)},
              {"attn_factor", real(8)}, {"beta_fast", real(9)},
              {"beta_slow", real(10)}};
    case GGML_OP_GLU:
      return {{"swapped", whole[1]}, {"alpha", real(2)}, {"limit", real(3)}};
    default:
      return {};
  }
}

}  // namespace

Context small_context() {
  return {ggml_init({64 * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true}),
          ggml_free};
}

Tensor describe(const ggml_tensor* tensor) {
  Tensor described{type_name(tensor->type)};
  std::ranges::copy(tensor->ne, described.sizes.begin());
  std::ranges::copy(tensor->nb, described.strides.begin());
  return described;
}

std::optional<ggml_type> type_named(const std::string& name) {
  for (int type = 0; type < GGML_TYPE_COUNT; ++type) {
    if (type_name(static_cast<ggml_type>(type)) == name) return static_cast<ggml_type>(type);
  }
  return std::nullopt;
}

ggml_tensor* build_node(ggml_context* context, const Node& node, const Sources& sources) {
  const auto src = [&](int n) { return sources.contains(n) ? sources.at(n) : nullptr; };
  const auto set = [&](const char* name) { return node.settings.at(name); };
  const std::string& op = node.op;
  ggml_tensor* out = nullptr;
  if (op == "MUL_MAT") {
    out = ggml_mul_mat(context, src(0), src(1));
  } else if (op == "MUL_MAT_ID") {
    out = ggml_mul_mat_id(context, src(0), src(1), src(2));
  } else if (op == "FLASH_ATTN_EXT") {
    out = ggml_flash_attn_ext(context, src(0), src(1), src(2), src(3), set("scale"),
                              set("max_bias"), set("softcap"));
    ggml_flash_attn_ext_add_sinks(out, src(4));
  } else if (op == "SOFT_MAX") {
    out = ggml_soft_max_ext(context, src(0), src(1), set("scale"), set("max_bias"));
    ggml_soft_max_add_sinks(out, src(2));
  } else if (op == "RMS_NORM") {
    out = ggml_rms_norm(context, src(0), set("eps"));
    if (src(1) != nullptr) out = ggml_mul(context, out, src(1));  // Backends fuse the two.
  } else if (op == "ROPE") {
    out = ggml_rope_ext(context, src(0), src(1), src(2), set("n_dims"),
                        set("neox") != 0 ? GGML_ROPE_TYPE_NEOX : 0, set("n_ctx_orig"),
                        set("freq_base"), set("freq_scale"), set("ext_factor"), set("attn_factor"),
                        set("beta_fast"), set("beta_slow"));
  } else if (op == "ADD" || op == "SUB" || op == "MUL" || op == "DIV") {
    const auto apply = op == "ADD"   ? ggml_add
                       : op == "SUB" ? ggml_sub
                       : op == "MUL" ? ggml_mul
                                     : ggml_div;
    out = apply(context, src(0), src(1));
  } else if (op == "CPY") {
    out = ggml_cast(context, src(0), set("to_float16") != 0 ? GGML_TYPE_F16 : GGML_TYPE_F32);
  } else {
    out = build_glu(context, node, src(0), src(1));
  }
  if (node.settings.contains("precise") && set("precise") != 0) ask_for_float32_sums(out);
  return out;
}

std::optional<Settings> settings_of(const ggml_tensor* node) {
  const Settings settings = read_settings(node);
  const Context context = small_context();
  Sources sources;
  for (int n = 0; n < GGML_MAX_SRC; ++n) {
    if (const ggml_tensor* source = node->src[n])
      sources[n] = ggml_dup_tensor(context.get(), source);
  }
  // ggml would refuse the positions of another mode.
  if (node->op == GGML_OP_ROPE && (node->op_params[2] & ~GGML_ROPE_TYPE_NEOX) != 0)
    return std::nullopt;
  ggml_tensor* const again = build_node(context.get(), {ggml_op_desc(node), {}, settings}, sources);
  if (again == nullptr || again->op != node->op) return std::nullopt;
  for (int n = 0; n < GGML_MAX_SRC; ++n) {
    if ((again->src[n] == nullptr) != (node->src[n] == nullptr)) return std::nullopt;
  }
  // A product's parameters only ask for a precision or give a hint.
  const bool is_product = node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID;
  if (!is_product && !std::ranges::equal(again->op_params, node->op_params)) return std::nullopt;
  return settings;
}

}  // namespace guardbit::ggml
