#include "harness/search/search.h"

#include <algorithm>
#include <cstdlib>
#include <set>

#include "harness/ops/op.h"
#include "harness/search/scalars.h"
#include "harness/search/size_chooser.h"

namespace guardbit::harness {
namespace {

// Set to any value, it turns guidance off, so that its worth can be measured.
constexpr const char* kUnguidedVariable = "GUARDBIT_UNGUIDED";
constexpr double kMostWork = 1e9;
constexpr size_t kMostKept = 64;
constexpr size_t kMostChanges = 32;
// Each row of the layout "distant" takes a page.
constexpr int64_t kMostDistantRows = 64;

class Searcher {
 public:
  Searcher(const Domain& domain, const SearchLimits& limits, const Invoker& invoke)
      : domain_(domain),
        trials_(domain, limits, invoke),
        choices_(limits.seed, "search"),
        sizes_(domain, choices_, trials_, kMostWork) {}

  SearchOutcome run() {
    Case last = domain_.templates[0];
    last.family = "normal";
    last.extras.constants = is_guided_;
    constants_ = attempt(last).constants;
    last.extras.constants = false;
    Case repeated = last;
    repeated.calls = 2 * kManyCalls;
    attempt(repeated);
    for (const double number : constants_) sizes_.add_candidate(number);

    // Other values or layouts need no new trace.
    const double again = last.own_op ? 0.5 : 0.05;
    while (!trials_.is_over()) {
      const double kind = choices_.uniform();
      if (kind < again && has_passed_) {
        draw_values(last);
      } else if (kind > 0.9 && has_passed_) {  // For a kernel that keeps a plan for each shape.
        draw_scalars_and_indices(last);
      } else if (choices_.chance(0.25) && !kept_.empty()) {
        try_neighbour();
        continue;
      } else {
        last = choices_.one_of(domain_.templates);
        last.sizes = sizes_.any();
        draw_scalars_and_indices(last);
        draw_values(last);
      }
      Case c = last;
      if (sizes_.is_cheap(c.sizes) && choices_.chance(0.005)) c.calls = 3 * kManyCalls;
      attempt(c);
    }
    return trials_.finish();
  }

 private:
  struct Kept {
    Case c;
    std::string path;
  };

  // The first case to pass on each path is kept, to look around it.
  SearchHints attempt(const Case& c) {
    auto [hints, passed] = trials_.run(c);
    has_passed_ = passed;
    if (!passed) hints.path.clear();
    if (passed && c.calls < kManyCalls && kept_.size() < (is_guided_ ? kMostKept : 1) &&
        std::ranges::count(kept_, hints.path, &Kept::path) == 0)
      kept_.emplace_back(c, hints.path).c.extras = {};
    return hints;
  }

  void draw_scalars_and_indices(Case& c) {
    Draw& draw = *c.draw;
    draw.scalars = Json::object();
    for (const Scalar& scalar : domain_.scalars) {
      if (choices_.chance(0.4))
        draw.scalars[scalar.name] = drawn_value(scalar, constants_, choices_);
    }
    draw.indices.reset();
    if (domain_.has_indices && choices_.chance(0.7)) draw.indices = choices_.seed();
  }

  void draw_values(Case& c) {
    Draw& draw = *c.draw;
    c.family = choices_.chance(0.5) ? "normal" : choices_.one_of(domain_.families);
    // Sound kernels differ in how far a NaN spreads through a mask.
    c.expect.only_nan = c.has_nan();
    draw.bits = choices_.chance(0.1) ? choices_.between(1, 12) : 0;
    draw.any_sign = c.own_op && choices_.chance(0.25);
    draw.exponent = c.own_op && choices_.chance(0.2) ? choices_.between(-12, 8) : 0;
    draw.emptied.clear();
    if (!domain_.logarithms.empty() && !domain_.supports.takes_only_finite() &&
        choices_.chance(0.1))
      draw.emptied = choices_.one_of(domain_.logarithms);

    draw.layouts.reset();
    c.layout = choices_.chance(0.1) ? choices_.one_of(domain_.layouts) : "contiguous";
    if (c.layout == kDistantLayout && !has_few_rows(c)) c.layout = "contiguous";
    if (c.layout == "contiguous" && domain_.supports.takes_any_layout() && choices_.chance(0.35))
      draw.layouts = choices_.seed();

    c.mode = choices_.chance(0.1) ? choices_.one_of(kModes) : "";
    if (op_of(c).device_kind) c.mode.clear();  // The modes are PyTorch's.
    const bool needs_gradients = c.train || !op_of(c).differentiated.empty();
    if (c.mode == "autocast" ? !domain_.ignores_autocast || !domain_.supports.takes_autocast()
                             : needs_gradients)
      c.mode.clear();
  }

  static bool has_few_rows(const Case& c) {
    return std::ranges::all_of(c.sizes, [](const auto& s) { return s.second <= kMostDistantRows; });
  }

  // If one other size leads to another path, the threshold between them is looked for.
  void try_neighbour() {
    const Kept from = choices_.one_of(kept_);
    Case c = from.c;
    if (c.layout == kDistantLayout) return void(attempt(c));
    const std::optional<std::string> name = sizes_.change_one(c.sizes);
    if (!name) draw_values(c);
    const Kept to{c, attempt(c).path};
    if (!name || !is_guided_ || to.path.empty() || to.path == from.path ||
        trials_.record().changes.size() == kMostChanges ||
        !bisected_.insert({*name, std::min(from.path, to.path), std::max(from.path, to.path)})
             .second)
      return;
    const bool grew = c.sizes.at(*name) > from.c.sizes.at(*name);
    bisect(*name, grew ? from : to, grew ? to : from);
  }

  void bisect(const std::string& name, Kept low, Kept high) {
    for (int64_t end = high.c.sizes.at(name); end - low.c.sizes.at(name) > 1;) {
      Kept middle = low;
      const int64_t half = (low.c.sizes.at(name) + end) / 2;
      const int64_t size = middle.c.sizes[name] = sizes_.fitted(name, half);
      if (size >= end) {
        end = half;
        continue;
      }
      middle.path = attempt(middle.c).path;
      if (middle.path.empty()) return;
      if (middle.path != low.path) end = size;
      (middle.path == low.path ? low : high) = middle;
    }
    SearchRecord& record = trials_.record();
    const PathChange change{name, low.c.sizes.at(name), high.c.sizes.at(name), low.path, high.path};
    sizes_.add_candidate(change.from);
    if (record.paths.contains(low.path) && record.paths.contains(high.path) &&
        std::ranges::count(record.changes, change) == 0)
      record.changes.push_back(change);
  }

  const Domain& domain_;
  Trials trials_;
  Choices choices_;
  SizeChooser sizes_;
  const bool is_guided_ = std::getenv(kUnguidedVariable) == nullptr;
  bool has_passed_ = false;  // The last case.
  std::vector<double> constants_;
  std::vector<Kept> kept_;
  std::set<Names> bisected_;
};

}  // namespace

SearchOutcome search(const Domain& domain, const SearchLimits& limits, const Invoker& invoke) {
  return Searcher(domain, limits, invoke).run();
}

}  // namespace guardbit::harness
