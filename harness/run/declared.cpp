// Tensors cross between the two ends in a file, which the answer is written over.
#include "harness/run/declared.h"

#include <fmt/format.h>
#include <algorithm>
#include <mutex>

#include "harness/base/paths.h"
#include "harness/cases/domain.h"
#include "harness/cases/inputs.h"
#include "harness/cases/node.h"
#include "harness/ops/traced/generate.h"
#include "harness/ops/traced/op.h"

namespace guardbit::harness {
namespace {

struct DeclaredKernel {
  std::function<Declaration()> make;
  std::optional<Declaration> made = std::nullopt;
  /// By dtype, and by whether the draws infer.
  std::map<std::pair<std::string, bool>, std::shared_ptr<const Op>> ops_for_draws = {};
};

std::map<std::string, DeclaredKernel>& declared() {
  static auto* const kernels = new std::map<std::string, DeclaredKernel>;
  return *kernels;
}

const Declaration& declaration_of(const std::string& name) {
  DeclaredKernel& kernel = declared().at(name);
  if (!kernel.made) kernel.made = kernel.make();
  return *kernel.made;
}

const Case& example_of(const std::string& kernel, const std::string& dtype) {
  const std::vector<Case>& examples = declaration_of(kernel).examples;
  const auto found = std::ranges::find(examples, dtype, &Case::dtype);
  if (found == examples.end()) throw UsageError(kernel + " is not declared for " + dtype);
  return *found;
}

std::shared_ptr<const Op> op_for(const std::string& kernel, const std::string& dtype, bool infers) {
  std::shared_ptr<const Op>& op = declared().at(kernel).ops_for_draws[{dtype, infers}];
  if (!op) op = op_for_draws(example_of(kernel, dtype), infers);
  return op;
}

// One declared kernel in one dtype, as the command sees it.
class RemoteReference {
 public:
  RemoteReference(std::shared_ptr<Worker> worker, std::string kernel, std::string dtype)
      : worker_(std::move(worker)), kernel_(std::move(kernel)), dtype_(std::move(dtype)) {}

  Json ask_about(const char* what, Json question) const {
    static std::mutex one_at_a_time;
    const std::lock_guard lock(one_at_a_time);
    question.update({{"what", what}, {"kernel", kernel_}, {"dtype", dtype_}});
    return worker_->ask(question);
  }

  Dump ask(const char* what, const Inputs& inputs = {}, const Sizes& sizes = {},
           const std::optional<Draw>& draw = std::nullopt) const {
    const ScratchFolder scratch;
    const std::string file = scratch / "tensors.safetensors";
    write_dump({inputs.tensors, {}}, file);
    ask_about(what,
              {{"file", file}, {"scalars", inputs.scalars}, {"sizes", sizes}, {"draw", draw}});
    return read_dump(file);
  }

  // Its op asks the worker for all that the user's code must do.
  Case example() const {
    const Dump dump = ask("example");
    const std::shared_ptr<const Op> stored = traced_op_in(dump);
    const Signature& signature = tracer_of(*stored).signature;
    UserCode code;
    code.trace = [*this](const Inputs& inputs) {
      return *tracer_of(*traced_op_in(ask("trace", inputs))).trace(inputs);
    };
    code.run = [*this, stored](const Inputs& inputs) {
      return outputs_in(*stored, ask("run", inputs), "the reference's results");
    };
    code.make_example = [*this](const Op&, const Sizes& sizes, const std::optional<Draw>& draw) {
      const Dump made = ask("make", {}, sizes, draw);
      return inputs_in(*traced_op_in(made), made);
    };
    code.describe_domain = [*this](bool infers) {
      return ask_about("domain", {{"infers", infers}});
    };
    Case c;
    c.own_op = traced_op(signature, std::move(code));
    c.op = c.own_op->name;
    c.kernel = kernel_;
    c.is_user_kernel = true;
    c.dtype = dtype_;
    c.given = std::make_shared<Inputs>(inputs_in(*stored, dump));
    return c;
  }

 private:
  std::shared_ptr<Worker> worker_;
  std::string kernel_;
  std::string dtype_;
};

void plan_one(const std::shared_ptr<Worker>& worker, const std::string& library,
              const std::string& kernel, Request request, DeclaredCases& all) {
  const Json about = worker->ask({{"what", "settings"}, {"kernel", kernel}});
  request.limits = all.supports_of[kernel] = about.at("supports");
  request.adjust = [&](Case& c) { amend(c, Node(about.at("settings"), kernel)); };
  Names left_out = about.at("not_judged");
  for (const auto& [dtype, name] : about.at("examples").items()) {
    Case example = RemoteReference(worker, kernel, dtype).example();
    example.name = name;
    example.file = library;
    request.cases = {example};
    Plan planned = plan(request);
    std::ranges::move(planned.cases, std::back_inserter(all.cases));
    if (planned.left_out.empty()) continue;
    left_out.push_back(fmt::format("{} that the reference cannot take (for one, {})",
                                   counted(std::ssize(planned.left_out), "case"),
                                   planned.left_out[0].second));
  }
  for (const std::string& text : left_out)
    all.not_judged.push_back(fmt::format("for {}, {}", kernel, text));
}

}  // namespace

void declare_kernel(const std::string& name, std::function<Declaration()> make) {
  declared()[name] = {std::move(make)};
}

Names declared_kernels() {
  Names names;
  for (const auto& [name, kernel] : declared()) names.push_back(name);
  return names;
}

Json answer_about_declared(const Json& question) {
  const std::string what = question.at("what");
  const std::string kernel = question.at("kernel");
  if (what == "settings") {
    const Declaration& declaration = declaration_of(kernel);
    Json examples;
    for (const Case& c : declaration.examples) examples[c.dtype] = c.name;
    return {{"examples", examples},
            {"settings", declaration.settings},
            {"supports", declaration.supports},
            {"not_judged", declaration.not_judged}};
  }
  const std::string dtype = question.at("dtype");
  const Case& example = example_of(kernel, dtype);
  const UserCode& code = tracer_of(op_of(example)).code;
  if (what == "domain") return code.describe_domain(question.at("infers"));
  const auto draw = question.at("draw").get<std::optional<Draw>>();
  const Op& op = draw ? *op_for(kernel, dtype, draw->infers) : op_of(example);
  const std::string file = question.at("file");
  const Inputs inputs = what == "example" ? *example.given
                        : what == "make"  ? code.make_example(op, question.at("sizes"), draw)
                                          : Inputs{read_dump(file).tensors, question.at("scalars")};
  write_dump(what == "run" ? dump_of(op, {}, code.run(inputs)) : dump_of(op, inputs, {}), file);
  return true;
}

Case with_declared_op(Case c) {
  if (!c.is_generated() || !c.op.starts_with(kTracedPrefix)) return c;
  const Case& example = example_of(c.kernel, c.dtype);
  c.own_op = c.draw ? op_for(c.kernel, c.dtype, c.draw->infers)
                    : with_generator(op_of(example), example.given);
  return c;
}

DeclaredCases plan_declared(const std::shared_ptr<Worker>& worker, const Request& request,
                            uint64_t seed) {
  DeclaredCases all;
  for (const auto& [library, kernels] : worker->kernels_by_library()) {
    for (const std::string& kernel : kernels) {
      if (std::ranges::count(worker->declared(), kernel) == 0 ||
          request.kernel.value_or(kernel) != kernel)
        continue;
      try {
        plan_one(worker, library, kernel,
                 {.selection = {.tier = request.selection.tier}, .variation_seed = seed}, all);
      } catch (const UsageError& error) {
        throw UsageError(fmt::format("{} of {}: {}", kernel, library, error.what()));
      }
    }
  }
  return all;
}

}  // namespace guardbit::harness
