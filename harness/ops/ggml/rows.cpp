// The ops that work on each row by itself.
#include <cmath>

#include "harness/ops/ggml/types.h"
#include "reference/elementwise.h"
#include "reference/ggml/ops.h"
#include "reference/ops/norms.h"

namespace guardbit::harness {
namespace {

using reference::Array;

const Names kRowDimensions{"M", "N", "B", "H"};

Argument rows_named(const char* name, Kind kind, const char* width = "N", bool optional = false) {
  return {.name = name,
          .kind = kind,
          .axes = {"M", "B", "H", width},
          .per_row = true,
          .optional = optional};
}

Shape rows_of(const Recipe& r, int64_t width) { return {r["M"], r["B"], r["H"], width}; }

Inputs generate_rms_norm(const Recipe& r) {
  Inputs inputs = inputs_like("rms_norm", r, {{"M", r["M"] * r["B"] * r["H"]}, {"N", r["N"]}});
  inputs.tensors.at("x").shape = rows_of(r, r["N"]);
  inputs.scalars.erase("weighted");
  if (!r.parameters["weighted"]) inputs.tensors.erase("weight");
  return inputs;
}

const bool kGgmlRmsNorm = register_ggml_op({
    .kernel = "RMS_NORM",
    .dimensions = kRowDimensions,
    .dtypes = {DType::kFloat32},
    .families = {"normal", "positive", "constant", "offset", "outliers", "small", "tiny", "uneven",
                 "zeros"},
    .parameters = {{"eps", 1e-5}, {"weighted", false}},
    .arguments = {rows_named("x", Kind::kFloat32),
                  {.name = "weight", .kind = Kind::kFloat32, .axes = {"N"}, .optional = true},
                  {.name = "eps", .kind = Kind::kNumber}},
    .generate = generate_rms_norm,
    .reference =
        [](const Operands& in) {
          const Array x = in["x"];
          const Array weight = in.optional("weight").value_or(constant(x, 1));
          return std::vector{rms_norm(x, weight, in.scalar("eps"))};
        },
});

Inputs generate_rope(const Recipe& r) {
  const int64_t width = r["D"];
  const int64_t pairs = std::max<int64_t>(1, width / (r.parameters["partial"] ? 4 : 2));
  const reference::Random random = r.random.fork("positions");
  const auto place = [&](int64_t, int64_t token) {
    return r.family == "distant" ? random.integer(token, 0, 131071) : token;
  };
  Inputs inputs{{{"x", HostTensor::generate(r.dtype, {r["t"], r["B"], r["H"], width},
                                            activations(r, "x", width))},
                 {"positions", HostTensor::generate(DType::kInt32, {r["t"]}, place)}},
                {{"n_dims", 2 * pairs},
                 {"neox", r.parameters["neox"]},
                 {"freq_base", r.parameters["freq_base"]}}};
  if (r.parameters["scaling"] == "factors") {
    inputs.tensors["factors"] = HostTensor::generate(
        DType::kFloat32, {pairs}, [&](int64_t, int64_t i) { return 1 + 7.0 * i / pairs; });
  } else if (r.parameters["scaling"] != "none") {
    inputs.scalars["freq_scale"] = 0.25;
    inputs.scalars["ext_factor"] = r.parameters["scaling"] == "yarn" ? 1.0 : 0.0;
  }
  return inputs;
}

std::vector<Array> rope_formula(const Operands& in) {
  const auto number = [&](const char* name) { return in.scalar(name).get<double>(); };
  return {reference::ggml::rope(in["x"], in["positions"], in.optional("factors"),
                                {in.scalar("n_dims"), in.scalar("neox"), number("freq_base"),
                                 number("freq_scale"), number("attn_factor"), number("ext_factor"),
                                 number("n_ctx_orig"), number("beta_fast"), number("beta_slow")})};
}

const bool kRope = register_ggml_op({
    .kernel = "ROPE",
    .dimensions = {"t", "D", "B", "H"},
    .row_noun = "token",
    .dtypes = {DType::kFloat32, DType::kFloat16},
    .families = {"normal", "distant", "uneven", "zeros"},
    .parameters = {{"neox", false},
                   {"partial", false},
                   {"freq_base", 10000.0},
                   {"scaling", "none", {"none", "linear", "factors", "yarn"}}},
    .arguments =
        {{.name = "x", .kind = Kind::kWorking, .axes = {"t", "B", "H", "D"}, .per_row = true},
         {.name = "positions", .kind = Kind::kIndices, .axes = {"t"}, .per_row = true},
         {.name = "factors",
          .kind = Kind::kFloat32,
          .axes = {"pairs"},
          .optional = true,
          .is_limited = true},
         {.name = "n_dims", .kind = Kind::kInteger},
         {.name = "neox", .kind = Kind::kFlag, .default_value = false},
         {.name = "n_ctx_orig", .kind = Kind::kInteger, .default_value = 4096},
         ggml_setting("freq_base", 10000),
         ggml_setting("freq_scale", 1),
         ggml_setting("attn_factor", 1),
         ggml_setting("ext_factor", 0),
         ggml_setting("beta_fast", 32),
         ggml_setting("beta_slow", 1)},
    .rounding_points = {reference::ggml::kFrequencyRatio},
    .generate = generate_rope,
    .reference = rope_formula,
});

Inputs generate_glu(const Recipe& r) {
  const Values bell = normal(r, "gate", r.family == "wide" ? 8 : r.family == "tiny" ? 0x1p-12 : 1);
  const double large = std::min(70000.0, format_of(r.dtype).max() / 2);
  const auto gate = [&](int64_t i, int64_t k) {
    const bool is_large = r.family == "large" && i / (r["B"] * r["H"]) % 3 == 0 && k % 16 == 0;
    return is_large ? (k % 32 == 0 ? large : -large) : bell(i, k);
  };
  const Values up = normal(r, "up", r.family == "large" ? 0.125 : r.family == "wide" ? 4 : 1);
  const bool is_swapped = r.parameters["form"] == "swapped";
  const int64_t width = r["N"];
  Inputs inputs{{}, {{"function", r.parameters["function"]}, {"swapped", is_swapped}}};
  if (r.parameters["form"] == "split") {
    inputs.tensors = {{"x", HostTensor::generate(r.dtype, rows_of(r, width), gate)},
                      {"up", HostTensor::generate(r.dtype, rows_of(r, width), up)}};
    return inputs;
  }
  inputs.tensors["x"] =
      HostTensor::generate(r.dtype, rows_of(r, 2 * width), [&](int64_t i, int64_t k) {
        return (k < width) != is_swapped ? gate(i, k % width) : up(i, k % width);
      });
  return inputs;
}

// Without `up`, x holds both halves.
std::vector<Array> glu_formula(const Operands& in) {
  Array gate = in["x"];
  std::optional<Array> up = in.optional("up");
  const std::string function = lowercase(plain(in.scalar("function")));
  if (up ? in.scalar("swapped") == true
         : gate.dim(-1) % 2 != 0 || (function == "swiglu_oai" && in.scalar("swapped") == true))
    throw std::invalid_argument("x needs two halves, which swiglu_oai cannot swap, or else `up`");
  if (!up) {
    up = slice(gate, -1, gate.dim(-1) / 2, gate.dim(-1));
    gate = slice(gate, -1, 0, gate.dim(-1) / 2);
    if (in.scalar("swapped")) std::swap(gate, *up);
  }
  return {reference::ggml::glu(function, gate, *up, in.scalar("alpha"), in.scalar("limit"))};
}

const Argument kFunction{.name = "function", .kind = Kind::kText};

const bool kGlu = register_ggml_op({
    .kernel = "GLU",
    .dimensions = kRowDimensions,
    .dtypes = {DType::kFloat32, DType::kFloat16},
    .families = {"normal", "wide", "tiny", "large"},
    .parameters = {{"function",
                    "swiglu",
                    {"swiglu", "swiglu_oai", "reglu", "geglu", "geglu_erf", "geglu_quick"}},
                   {"form", "split", {"split", "halves", "swapped"}}},
    .arguments = {rows_named("x", Kind::kWorking),
                  rows_named("up", Kind::kWorking, "N", /*optional=*/true),
                  kFunction,
                  {.name = "swapped", .kind = Kind::kFlag, .default_value = false},
                  ggml_setting("alpha", 1.75),
                  ggml_setting("limit", 7)},
    .rounding_points = {"gate to float16", "activation to float16",
                        reference::ggml::kApproximateErf},
    .generate = generate_glu,
    .reference = glu_formula,
});

std::vector<Array> binary_formula(const Operands& in) {
  const std::string function =
      pick("function", plain(in.scalar("function")), {"add", "sub", "mul", "div"});
  const Array a = in["a"];
  const Array b = in["b"];
  return {function == "add"   ? a + b
          : function == "sub" ? a - b
          : function == "mul" ? a * b
                              : a / b};
}

const bool kBinary = register_ggml_op({
    .kernel = "BINARY",
    .dimensions = kRowDimensions,
    .dtypes = {DType::kFloat32, DType::kFloat16},
    .families = {"normal", "uneven"},
    .parameters = {{"function", "add", {"add", "sub", "mul", "div"}}},
    .arguments = {rows_named("a", Kind::kWorking), rows_named("b", Kind::kFloating), kFunction},
    .generate =
        [](const Recipe& r) {
          const auto away_from_zero = [bell = normal(r, "b")](int64_t i, int64_t k) {
            return bell(i, k) + std::copysign(0.25, bell(i, k));
          };
          const Shape shape = rows_of(r, r["N"]);
          return Inputs{{{"a", HostTensor::generate(r.dtype, shape, activations(r, "a", r["N"]))},
                         {"b", HostTensor::generate(r.dtype, shape, away_from_zero)}},
                        r.parameters};
        },
    .reference = binary_formula,
});

// In a model it also stands for the other ops that only move numbers.
const bool kCopy = register_ggml_op({
    .kernel = "CPY",
    .dimensions = kRowDimensions,
    .dtypes = {DType::kFloat32, DType::kFloat16},
    .families = {"normal", "uneven"},
    .parameters = {ggml_type_parameter("N")},
    .arguments = {rows_named("x", Kind::kBytes, "row"),
                  {.name = "type", .kind = Kind::kText},
                  {.name = "dtype", .kind = Kind::kDType}},
    .rounding_points = {"x to float16"},
    .generate =
        [](const Recipe& r) {
          const HostTensor x = HostTensor::generate(DType::kFloat32, rows_of(r, r["N"]),
                                                    activations(r, "x", r["N"]));
          return Inputs{{{"x", in_ggml_type(r, x)}},
                        {{"type", r.parameters["type"]}, {"dtype", name_of(r.dtype)}}};
        },
    .reference =
        [](const Operands& in) {
          const Array x = ggml_matrices(in, "x").decode_all(in.evaluator(), "x");
          Shape shape = in.tensor("x").shape;
          shape.back() = x.dim(-1);
          return std::vector{in.evaluator().rows(reshape(x, shape))};
        },
});

}  // namespace
}  // namespace guardbit::harness
