// Kernels that are a danger to the run around them.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>
#include <vector>

#include "tests/cli/planted/planted.h"

namespace planted {
namespace {

// On one row, it leaves a file held.PID and waits for as long as there is a file named hold.
Tensor waits(Operand x, Operand w) {
  while (x.size(0) == 1 && std::filesystem::exists("hold")) {
    std::ofstream("held." + std::to_string(getpid())).close();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return sound(x, w);
}

Tensor prints_for_ever(Operand x, Operand w) {
  const std::string line(10'000, 'x');
  while (x.size(0) == 1) std::puts(line.c_str());
  return sound(x, w);
}

Tensor floods_warnings(Operand x, Operand w) {
  for (int i = 0; i < 5'000 && x.size(0) == 1; ++i) {
    TORCH_WARN(std::string(2'000, 'x'), i);
  }
  return sound(x, w);
}

Tensor throws_a_book(Operand x, Operand w) {
  TORCH_CHECK(x.size(0) != 1, std::string(5'000'000, 'x'));
  return sound(x, w);
}

// It takes no more than HOARD_MIB, and then hangs.
Tensor hoards(Operand x, Operand w) {
  if (x.size(0) != 1) return sound(x, w);
  std::vector<std::string> hoard;
  for (int left = std::stoi(std::getenv("HOARD_MIB")); left > 0; left -= 16) {
    hoard.emplace_back(16 << 20, 'x');
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  std::this_thread::sleep_for(std::chrono::hours(1));
  return x;
}

Tensor warns_on_stderr(Operand x, Operand w) {
  std::fputs("falling back to the slow path\n", stderr);
  return sound(x, w);
}

Tensor warns_in_markup(Operand x, Operand w) {
  TORCH_WARN("]]></failure></script><script>alert(1)</script> ../../up \x1b[2J");
  return sound(x, w);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(planted, m) {
  m.def("waits", waits);
  m.def("prints_for_ever", prints_for_ever);
  m.def("floods_warnings", floods_warnings);
  m.def("throws_a_book", throws_a_book);
  m.def("hoards", hoards);
  m.def("warns_on_stderr", warns_on_stderr);
  m.def("warns_in_markup", warns_in_markup);
}

}  // namespace planted
