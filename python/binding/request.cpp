#include "python/binding/request.h"

#include "harness/ops/traced/op.h"

namespace guardbit::python {
namespace {

using namespace harness;

// Calls a method of a Reference, and reads its answer. A worker has the state that the user's file
// left.
template <typename Ask>
auto ask_reference(const Ask& ask) {
  std::optional<decltype(ask())> answer;
  in_python<UsageError>([&] {
    in_default_state([&] {
      answer = ask();
      return none();
    });
  });
  return std::move(answer).value();
}

Example traced_example(const Object& reference) {
  UserCode code;
  code.trace = [reference](const Inputs& inputs) {
    return ask_reference([&] {
      const Object traced =
          reference.attribute("trace")(torch_tensors(inputs.tensors), to_text(inputs.scalars));
      Tensors values = host_tensors(traced[1].attribute("values")());
      std::map<std::string, HostTensor> constants;
      for (size_t n = 0; const Object& name : traced[1].items())
        constants[name.text()] = std::move(values[n++]);
      return Trace(Json::parse(traced[0].text()), std::move(constants));
    });
  };
  code.run = [reference](const Inputs& inputs) {
    return ask_reference([&] {
      return host_tensors(
          reference.attribute("run")(torch_tensors(inputs.tensors), to_text(inputs.scalars)));
    });
  };
  code.make_example = [reference](const Op& op, const Sizes& sizes,
                                  const std::optional<Draw>& draw) {
    return ask_reference([&] {
      const Object named = module_named("json").attribute("loads")(to_text(sizes));
      return inputs_from(op, given_values(reference.attribute("make")(named, to_text(draw))));
    });
  };
  code.describe_domain = [reference](bool infers) {
    return ask_reference(
        [&] { return Json::parse(reference.attribute("describe_domain")(infers).text()); });
  };
  return ask_reference([&] {
    const Object example = reference.attribute("example")();
    const std::shared_ptr<const Op> op =
        traced_op(parse_json(example[0].text(), "the signature"), code);
    return Example(*op, given_values(example[1]), op);
  });
}

}  // namespace

Example example_from(const CallRequest& request, const Object& inputs) {
  return ask_reference(
      [&] { return Example(request.find_op(), given_values(inputs), request.example.traced); });
}

std::string device_from(const std::string& name) {
  return in_python<UsageError>([&] {
    const bool is_current = lowercase(name) == "cuda";
    return canonical_device(
        is_current ? module_named("guardbit._subject").attribute("current_gpu")().text() : name);
  });
}

CallRequest request_from(const std::string& text, const Object& inputs, const Object& references) {
  const Json given = parse_json(text, "the arguments");
  using Path = std::optional<std::string>;
  CallRequest request{.op = given.value("op", ""),
                      .dtypes = given.value("dtypes", Names()),
                      .seed = given.value("seed", kDefaultSeed),
                      .tier = given.value("tier", "quick"),
                      .settings = given.at("settings"),
                      .supports = given.value("supports", Json::object()),
                      .baselines = given.value("baselines", Path()),
                      .out = given.value("out", Path()),
                      .shrink_seconds = given.value("shrink_seconds", kDefaultShrinkSeconds),
                      .allow_new = given.value("allow_new", false),
                      .search_seconds = given.value("search_seconds", std::optional<double>()),
                      .search_cases = given.value("search_cases", std::optional<int64_t>()),
                      .owns_baselines = given.value("owns_baselines", false),
                      .not_judged = given.value("not_judged", Names())};
  for (const Object& reference : references.items())
    (request.example.traced ? request.in_other_dtypes.emplace_back() : request.example) =
        traced_example(reference);
  if (!request.example.traced) request.example = example_from(request, inputs);
  if (const Path device = given.value("device", Path())) {
    request.device = device_from(*device);
  } else if (const Path own = request.example.device) {
    // A tensor may be on any device that PyTorch knows.
    request.device = own->ends_with(":0") ? own->substr(0, own->size() - 2) : *own;
  }
  return request;
}

}  // namespace guardbit::python
