#include "harness/run/ggml/diagnosis.h"

#include <algorithm>
#include <cmath>

#include "harness/probes/ggml/library.h"
#include "harness/run/ggml/seen_call.h"
#include "harness/run/ggml/sorting.h"
#include "harness/run/runner.h"
#include "harness/run/worker.h"

namespace guardbit::harness {
namespace {

using Logits = std::vector<float>;

bool is_finite(const Logits& logits) {
  return std::ranges::all_of(logits, [](float x) { return std::isfinite(x); });
}

// The relative error, by the norm. Null, if either holds a NaN or an infinity.
Json distance(const Logits& got, const Logits& right) {
  if (!is_finite(got) || !is_finite(right)) return nullptr;
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    error += std::pow(static_cast<double>(got[i]) - right[i], 2);
    size += std::pow(static_cast<double>(right[i]), 2);
  }
  return error == 0 ? 0 : std::sqrt(error / size);
}

// Null, if it holds a NaN or an infinity. The -inf of a mask does not count.
Json largest_in(const HostTensor& tensor, bool may_be_masked) {
  double largest = 0;
  for (const double x : tensor.values()) {
    if (may_be_masked && x == -reference::kInfinity) continue;
    if (!std::isfinite(x)) return nullptr;
    largest = std::max(largest, std::abs(x));
  }
  return largest;
}

// Sound kernels differ in what they make of such inputs.
void require_finite_inputs(const Case& c) {
  for (const auto& [name, tensor] : c.given->tensors) {
    const bool may_be_masked = name == "mask" || c.op == "ggml_soft_max" || c.op == "ggml_cpy";
    if (is_floating(tensor.dtype) && largest_in(tensor, may_be_masked).is_null())
      throw UsageError("its inputs are not finite");
  }
}

struct WrongNode {
  int64_t number;
  std::string device;
  SeenCall::Sample sample;
};

class ModelRuns {
 public:
  explicit ModelRuns(const ModelRequest& request) : request_(request) {
    const GgmlDevice device(canonical_device(request.device));
    devices_.emplace(device.name, device);
    model_ = ggml_adapter().load(request.file, device.name, request.prompt);
  }

  Json judge_all() {
    Json nodes = Json::array();
    const Logits watched = run(
        [&](const ggml::SeenNode& node, int64_t number) { nodes.push_back(judge(node, number)); });
    Json found{{"version", ggml_adapter().version()},
               {"is_finite", is_finite(watched)},
               {"unwatched", distance(model_->run(request_.new_tokens, nullptr), watched)},
               {"nodes", std::move(nodes)}};
    if (first_wrong_) found["culprit"] = blame(*first_wrong_, watched);
    return found;
  }

 private:
  Logits run(const std::function<void(const ggml::SeenNode&, int64_t number)>& visit) {
    int64_t number = 0;
    return model_->run(request_.new_tokens,
                       [&](const ggml::SeenNode& node) { visit(node, number++); });
  }

  // The nodes that the device does not take run on the CPU, and are held to its contract.
  const GgmlDevice& device_named(const std::string& name) {
    return devices_.try_emplace(name, kGgml + ":" + name, /*takes_users_contract=*/false)
        .first->second;
  }

  Json judge(const ggml::SeenNode& node, int64_t number) {
    Json record{
        {"op", node.op}, {"name", node.name}, {"device", node.device}, {"grade", "UNJUDGED"}};
    try {
      if (is_sort(node)) {
        const std::optional<std::string> fault = fault_of_sort(node);
        record.update({{"grade", fault ? "WRONG" : "RIGHT"}, {"reason", fault.value_or("")}});
        return record;
      }
      const SeenCall call(node);
      record["dtype"] = name_of(call.result().dtype);
      record["largest"] = largest_in(call.result(), /*may_be_masked=*/false);
      SeenCall::Sample sample = call.sample(number);
      Case& c = sample.c;
      require_finite_inputs(c);
      c.contract = device_named(node.device).contract.terms(op_of(c), *c.given).added_to({});
      const Result result = judge_outputs(c, {sample.result}, std::nullopt);
      if (result.status == Status::kInconclusive) {
        const Finding& why = result.findings[0];
        throw UsageError(why.check == "vacuous" ? "any result would pass" : why.message);
      }
      record.update({{"grade", result.status == Status::kWrong ? "WRONG" : "RIGHT"},
                     {"share", result.errors ? result.errors->budget : 0},
                     {"overflows", result.overflowed > 0},
                     {"is_sampled", result.sample || sample.result.size() < call.result().size()}});
      if (result.status == Status::kWrong && !first_wrong_)
        first_wrong_ = {number, node.device, std::move(sample)};
    } catch (const UsageError& error) {
      record["reason"] = error.what();
    } catch (const std::out_of_range& error) {
      record["reason"] = error.what();
    }
    return record;
  }

  // If the node fails by itself too, it can be shrunk, and its bundle can be run.
  Result follow_up(const WrongNode& wrong) {
    const Case& c = wrong.sample.c;
    RunSettings settings{.device = kGgml + ":" + wrong.device,
                         .info = device_named(wrong.device).info,
                         .out = request_.out,
                         .time = std::make_shared<FollowUpTime>(kGgmlShrinkSeconds)};
    Worker worker(program_path(), settings.device, {});
    Case alone = c;
    alone.contract = {};
    const auto in_worker = [&](const Case& each) { return worker.run(each, kDefaultSeed); };
    if (Result result = Runner(in_worker, settings, {}).run(alone); result.bundle) return result;
    settings.origin = Origin::kNone;
    const auto as_seen = [&](const Case& each) {
      return judge_outputs(each, {wrong.sample.result}, std::nullopt);
    };
    Result result = Runner(as_seen, settings, {}).run(c);
    result.notes.emplace_back(
        "by itself the node is right, so the bundle holds what it gave in the model");
    return result;
  }

  Json blame(const WrongNode& wrong, const Logits& watched) {
    int64_t replaced = 0;
    const auto with_replaced = [&](bool all) {
      replaced = 0;
      return run([&](const ggml::SeenNode& node, int64_t number) {
        if (is_sort(node) || (!all && node.name != wrong.sample.c.name) ||
            judge(node, number).at("grade") != "WRONG")
          return;
        SeenCall(node).make_exact();
        ++replaced;
      });
    };
    const Logits with_one = with_replaced(/*all=*/false);
    const Logits with_all = with_replaced(/*all=*/true);
    return {{"number", wrong.number},
            {"result", follow_up(wrong)},
            {"replaced", replaced},
            {"can_be_mended", is_finite(with_all)},
            {"before", distance(watched, with_all)},
            {"after", distance(with_one, with_all)}};
  }

  const ModelRequest& request_;
  std::map<std::string, GgmlDevice> devices_;
  std::unique_ptr<ggml::Model> model_;
  std::optional<WrongNode> first_wrong_;
};

}  // namespace

Json judge_nodes(const ModelRequest& request) { return ModelRuns(request).judge_all(); }

}  // namespace guardbit::harness
