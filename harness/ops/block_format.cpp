#include "harness/ops/block_format.h"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <map>
#include <regex>

namespace guardbit::harness {
namespace {

using reference::BlockFormat;
using reference::Element;

constexpr size_t kLongestFormat = 1000;
constexpr int64_t kLargestBlock = 1 << 24;

template <typename Enum>
Enum one_of(std::string_view setting, const std::string& value, const Names& names) {
  return Enum(std::ranges::find(names, pick(setting, value, names)) - names.begin());
}

double number_in(const std::string& value, double low, double high, bool is_whole) {
  char* end = nullptr;
  const double x = std::strtod(value.c_str(), &end);
  if (value.empty() || *end != 0 || std::isnan(x) || x < low || x > high ||
      (is_whole && x != std::floor(x))) {
    throw UsageError(fmt::format("\"{}\" is no {}number from {} to {}", value,
                                 is_whole ? "whole " : "", low, high));
  }
  return x;
}

bool flag_in(const std::string& value) { return pick("flag", value, {"true", "false"}) == "true"; }

// Also by PyTorch's names, such as torch.float8_e4m3fn.
std::string element_name(const std::string& value) {
  static const std::regex spelling(
      R"(^(torch\.)?((float|fp|f)[468]_)?(e\dm\d(fnuz)?)(fnu?(_x2)?)?$)");
  return std::regex_replace(std::regex_replace(value, spelling, "$4"), std::regex(R"(^torch\.)"),
                            "");
}

void set_element(BlockFormat& format, const std::string& value) {
  Names names;
  for (const Element& element : reference::elements()) names.emplace_back(element.name);
  format.element = reference::find_element(pick("element", element_name(value), names));
}

void set_block(BlockFormat& format, const std::string& value) {
  const auto size = [](const std::string& text) {
    return text == "all" ? 0 : static_cast<int64_t>(number_in(text, 1, kLargestBlock, true));
  };
  const size_t cross = value.find('x');
  format.block_rows = cross == std::string::npos ? 1 : size(value.substr(0, cross));
  format.block_terms = size(value.substr(cross + 1));
}

void set_scale(BlockFormat& format, const std::string& value) {
  const std::optional<DType> dtype = find_dtype(value);
  const std::string name = pick(
      "scale", dtype && size_of(*dtype) > 1 ? name_of(*dtype) : element_name(value),
      {"float32", "bfloat16", "float16", "working", "e8m0", "e4m3", "e5m2", "e4m3fnuz", "none"});
  format.has_scales = name != "none";
  format.scale_element = reference::find_element(name);
  format.scale_format.reset();
  if (name.find("float") != std::string::npos) format.scale_format = format_of(parse_dtype(name));
}

using Setter = std::function<void(BlockFormat&, const std::string&)>;

Setter flag_setter(bool BlockFormat::* member) {
  return
      [member](BlockFormat& format, const std::string& value) { format.*member = flag_in(value); };
}

template <typename Number>
Setter number_setter(Number BlockFormat::* member, double low, double high) {
  return [=](BlockFormat& format, const std::string& value) {
    format.*member = number_in(value, low, high, std::is_integral_v<Number>);
  };
}

template <typename Enum>
Setter choice_setter(Enum BlockFormat::* member, const char* setting, const Names& names) {
  return [=](BlockFormat& format, const std::string& value) {
    format.*member = one_of<Enum>(setting, value, names);
  };
}

const std::map<std::string, Setter>& setters() {
  static const std::map<std::string, Setter> all{
      {"element", set_element},
      {"block", set_block},
      {"scale", set_scale},
      {"tensor_scale", choice_setter(&BlockFormat::tensor_scale, "tensor_scale",
                                     {"none", "multiplies", "divides"})},
      {"zero_point", number_setter(&BlockFormat::zero_point, -128, 255)},
      {"zeros", flag_setter(&BlockFormat::has_zeros)},
      {"zero_offset", number_setter(&BlockFormat::zero_offset, -2, 2)},
      {"packing", choice_setter(&BlockFormat::packing, "packing", kPackings)},
      {"packed_along", choice_setter(&BlockFormat::packs_rows, "packed_along", {"k", "n"})},
      {"int32", [](BlockFormat& format,
                   const std::string& value) { format.word_bytes = flag_in(value) ? 4 : 1; }},
      {"transposed", flag_setter(&BlockFormat::transposed)},
      {"swizzled", flag_setter(&BlockFormat::swizzled)},
      {"inline", flag_setter(&BlockFormat::is_inline)},
      {"rule", choice_setter(&BlockFormat::rule, "scale rule", kScaleRules)},
      {"ties", choice_setter(&BlockFormat::ties, "tie rule", kTieRules)},
      {"least_magnitude", number_setter(&BlockFormat::least_magnitude, 0, 1e30)},
      {"least_scale", number_setter(&BlockFormat::least_scale, 0, 1e30)}};
  return all;
}

void apply_settings(const std::string& text, BlockFormat& format) {
  static const std::regex item(R"(([^\s,=]+)(\s*=\s*([^\s,=]*))?)");
  static const std::regex hyphen("-(?=[a-z])");
  const std::string plain = std::regex_replace(lowercase(text), hyphen, "_");
  const auto& presets = block_presets();
  bool is_first = true;
  for (std::sregex_iterator it(plain.begin(), plain.end(), item), end; it != end; ++it) {
    const bool has_value = (*it)[2].matched;
    Names names;
    if (std::exchange(is_first, false) && !has_value) {
      for (const auto& [name, settings] : presets) names.push_back(name);
      apply_settings(presets[one_of<size_t>("format", it->str(1), names)].second, format);
      continue;
    }
    for (const auto& [name, set] : setters()) names.push_back(name);
    setters().at(pick("setting", it->str(1), names))(format, has_value ? it->str(3) : "true");
  }
}

}  // namespace

const std::vector<std::pair<std::string, std::string>>& block_presets() {
  static const std::vector<std::pair<std::string, std::string>> presets{
      {"fp8_tensor", "element=e4m3 block=allxall"},
      {"fp8_channel", "element=e4m3 block=1xall"},
      {"fp8_token", "fp8_channel"},
      {"deepseek_weights", "element=e4m3 block=128x128 least_magnitude=1e-4"},
      {"deepseek_activations", "deepseek_weights block=1x128"},
      {"mxfp8", "element=e4m3 block=1x32 scale=e8m0 rule=floor"},
      {"mxfp8_e5m2", "mxfp8 element=e5m2"},
      {"mxfp6_e2m3", "mxfp8 element=e2m3 packing=none"},
      {"mxfp6_e3m2", "mxfp8 element=e3m2 packing=none"},
      {"mxfp4", "mxfp8 element=e2m1"},
      {"nvfp4", "element=e2m1 block=1x16 scale=e4m3 tensor_scale=multiplies"},
      {"nvfp4_compressed", "nvfp4 tensor_scale=divides"},
      {"int8_channel", "element=int8 block=1xall"},
      {"int8_token", "int8_channel"},
      {"gptq",
       "element=uint4 block=1x128 scale=working zeros zero_offset=1 int32 transposed rule=none"},
      {"awq", "gptq zero_offset=0 packing=awq packed_along=n"},
      {"int4_compressed", "element=uint4 block=1x128 scale=working zero_point=8 int32 rule=range"},
      {"q4_0",
       "element=uint4 block=1x32 scale=float16 zero_point=8 packing=halves inline rule=signed "
       "ties=up"},
      {"q5_0", "q4_0 element=uint5 zero_point=16 rule=none"},
      {"q8_0", "element=int8 block=1x32 scale=float16 inline ties=away"},
      {"q4_k", "element=uint4 block=1x32 scale=float16 packing=q4_k inline rule=none"},
      {"q5_k", "q4_k element=uint5 packing=q5_k"},
      {"q6_k", "q4_k element=uint6 block=1x16 zero_point=32 packing=q6_k"},
      {"gguf_mxfp4", "mxfp4 packing=halves inline ties=toward_zero"}};
  return presets;
}

BlockFormat parse_block_format(std::string_view text) {
  // Each use of an op's formula reads its formats again.
  thread_local std::map<std::string, BlockFormat, std::less<>> known;
  if (const auto found = known.find(text); found != known.end()) return found->second;
  BlockFormat format;
  try {
    if (text.size() > kLongestFormat) throw UsageError("it is too long");
    apply_settings(std::string(text), format);
    format.validate();
  } catch (const std::exception& error) {
    throw UsageError(fmt::format("the format \"{:.200}\": {}", text, error.what()));
  }
  return known[std::string(text)] = format;
}

DType code_dtype(const BlockFormat& format) {
  if (format.word_bytes == 4) return DType::kInt32;
  const bool is_signed = format.element->kind == Element::Kind::kSigned;
  if (is_signed && format.code_bits() == 8 && !format.is_inline) return DType::kInt8;
  const bool is_byte = format.element->bits == 8 && !format.is_inline;
  return is_byte && format.element->name != "e8m0" ? parse_dtype(format.element->name)
                                                   : DType::kUInt8;
}

std::optional<DType> scale_dtype(const BlockFormat& format, DType working) {
  if (!format.stores_scales()) return std::nullopt;
  if (const Element* element = format.scale_element)
    return element->name == "e8m0" ? DType::kUInt8 : parse_dtype(element->name);
  return format.scale_format ? parse_dtype(format.scale_format->name) : working;
}

}  // namespace guardbit::harness
