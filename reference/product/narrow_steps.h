// The roundings to 16 bits that a looser contract allows inside a sum.
#pragma once

#include <cstdint>
#include <span>

#include "reference/array.h"
#include "reference/contract.h"
#include "reference/witness.h"

namespace guardbit::reference {

class NarrowSteps {
 public:
  NarrowSteps(const Contract& contract, int64_t terms, bool of_products);

  bool any() const { return parts_ > 1 || rounds_terms_; }

  /// Adds their cost to a sum. `mass` is Σ|term|, `squares` is Σ term², and every term is a
  /// multiple of `quantum`.
  Tracked add_to(Tracked total, double mass, double squares, double quantum) const {
    return any() ? charge(total, mass, squares, quantum) : total;
  }

  /// Carries out Σ a[k]·b[k] with those roundings.
  double dot(std::span<const double> a, std::span<const double> b, const Witness& witness) const;

 private:
  Tracked charge(Tracked total, double mass, double squares, double quantum) const;

  Format format_;
  int64_t terms_;
  int64_t parts_ = 1;
  bool rounds_terms_ = false;
};

}  // namespace guardbit::reference
