// Kernels whose values are right, or nearly so, but which misbehave.
#include <ATen/Parallel.h>
#include <ATen/ops/empty_like.h>

#include <csignal>
#include <cstdio>
#include <thread>

#include "kernels/observer.h"
#include "tests/cli/planted/planted.h"

namespace planted {
namespace {

// Sound either way, but with other bits.
Tensor either_order(Operand x, Operand w, bool reversed) {
  return reversed ? sound(x.flip(1), w.flip(1)) : sound(x, w);
}

// A kernel that is sound apart from what `effect` does first.
template <auto effect>
Tensor after(Operand x, Operand w) {
  effect(x);
  return sound(x, w);
}

void warn(Operand) { TORCH_WARN("slow path"); }
void warn_once(Operand) { TORCH_WARN_ONCE("slow path"); }
void warn_in_thread(Operand) {
  at::parallel_for(0, 2, 1, [](int64_t, int64_t end) {
    if (end == 2) {
      TORCH_WARN("slow path");
    }
  });
}
void notify(Operand) { guardbit::announce_notice("converting"); }
void print(Operand) { std::printf("{\"result\": \"%s\"}\n", std::string(100'000, 'x').c_str()); }
void throw_error(Operand) { TORCH_CHECK(false, "unsupported \x1b[2J\xff shape"); }
void raise_on_one_row(Operand x) {
  if (x.size(0) == 1) std::raise(SIGSEGV);
}
void hang_on_one_row(Operand x) {
  if (x.size(0) == 1) std::this_thread::sleep_for(std::chrono::hours(1));
}
void exit_cleanly(Operand) { std::_Exit(0); }
void copy_to_host(Operand x) { x.cpu(); }
void read_a_number(Operand x) { x.sum().item(); }
void write_before_input(Operand x) { x.as_strided({1}, {1}, x.storage_offset() - 1).zero_(); }
void overrun_scratch(Operand x) {
  const Tensor scratch = at::empty_like(x);
  static_cast<char*>(scratch.data_ptr())[scratch.nbytes()] = 0;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(planted, m) {
  m.def("warns", after<warn>);
  m.def("warns_once", after<warn_once>);
  m.def("warns_in_thread", after<warn_in_thread>);
  m.def("notifies", after<notify>);
  m.def("prints", after<print>);
  m.def("throws", after<throw_error>);
  m.def("segfaults", after<raise_on_one_row>);
  m.def("hangs", after<hang_on_one_row>);
  m.def("exits", after<exit_cleanly>);
  m.def("copies_to_host", after<copy_to_host>);
  m.def("syncs", after<read_a_number>);
  m.def("writes_before_input", after<write_before_input>);
  m.def("overruns_scratch", after<overrun_scratch>);

  m.def("wrong_dtype", wide);
  m.def("wrong_shape", [](Operand x, Operand w) { return sound(x, w).unsqueeze(0); });
  m.def("wrong_device", [](Operand x, Operand w) { return sound(x, w).cpu(); });
  m.def("changes_input", [](Operand x, Operand w) {
    Tensor out = sound(x, w);
    w.zero_();
    return out;
  });
  m.def("aliases_input", [](Operand x, Operand w) { return x.slice(1, 0, w.size(0)); });
  m.def("skips_last_row", [](Operand x, Operand w) {
    const Tensor right = sound(x, w);
    Tensor out = at::empty_like(right);
    out.slice(0, 0, -1).copy_(right.slice(0, 0, -1));
    return out;
  });
  m.def("reuses_output", [](Operand x, Operand w) {
    static Tensor out = sound(x, w);
    return out.copy_(sound(x, w));
  });
  m.def("holds_more_memory", [](Operand x, Operand w) { return sound(x, w.clone()); });
  m.def("other_path", [](Operand x, Operand w) {
    guardbit::announce_path("fallback");
    return sound(x, w);
  });

  m.def("order_varies", [](Operand x, Operand w) {
    static int calls = 0;
    return either_order(x, w, ++calls % 3 == 0);
  });
  m.def("order_by_threads",
        [](Operand x, Operand w) { return either_order(x, w, at::get_num_threads() == 3); });
  m.def("order_by_layout",
        [](Operand x, Operand w) { return either_order(x, w, !x.is_contiguous()); });
  m.def("order_by_batch", [](Operand x, Operand w) { return either_order(x, w, x.size(0) < 20); });
  m.def("order_by_option(Tensor x, Tensor w, *, bool reversed=False) -> Tensor", either_order);
}

}  // namespace planted
