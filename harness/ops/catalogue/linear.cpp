#include "harness/ops/catalogue/stored.h"
#include "harness/ops/families.h"
#include "reference/execution/tiles.h"

namespace guardbit::harness {
namespace {

Inputs generate_linear(const Recipe& r) {
  return {{{"x", HostTensor::generate(r.dtype, {r["M"], r["K"]}, activations(r, "x", r["K"]))},
           {"w", HostTensor::generate(r.dtype, {r["N"], r["K"]}, weights(r, "w", r["K"]))}}};
}

const bool kLinear = register_op({
    .name = "linear",
    .kernel = "aten::linear",
    .dimensions = {"M", "N", "K"},
    .families = product_families(),
    .arguments = {{.name = "x", .kind = Kind::kWorking, .axes = {"M", "K"}, .per_row = true},
                  {.name = "w", .kind = Kind::kWorking, .axes = {"N", "K"}}},
    .rounding_points = {reference::kPartialSums, reference::kProducts},
    .generate = generate_linear,
    .reference =
        [](const Operands& in) {
          reference::Evaluator& e = in.evaluator();
          const reference::Operand w = stored(in.tensor("w"), e);
          return results(e.sample() ? linear(e, in["x"], w)
                                    : linear(e, stored(in.tensor("x"), e), w));
        },
    .kernel_is_pytorchs = true,
    .is_one_product = true,
});

}  // namespace
}  // namespace guardbit::harness
