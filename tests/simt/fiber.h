// A function that can be paused, on a stack of its own that AddressSanitizer knows about.
#pragma once

#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <functional>
#include <utility>

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#endif

namespace guardbit::simt {

class Fiber {
 public:
  /// `body` starts at the first resume(), and must never return.
  explicit Fiber(std::function<void()> body)
      : body_(std::move(body)),
        stack_(Allocator(kStackBytes).allocate()),
        other_(std::allocator_arg, boost::context::preallocated(stack_.sp, stack_.size, stack_),
               Allocator(kStackBytes), [this](boost::context::fiber&& caller) {
                 other_ = std::move(caller);
                 arrive(nullptr, &caller_stack_);
                 body_();
                 return std::move(other_);
               }) {}

  /// Runs the body until it pauses.
  void resume() { switch_to({static_cast<char*>(stack_.sp) - stack_.size, stack_.size}, nullptr); }

  /// Called by the body: goes back to whoever resumed it.
  void pause() { switch_to(caller_stack_, &caller_stack_); }

 private:
  using Allocator = boost::context::protected_fixedsize_stack;
  static constexpr size_t kStackBytes = 256 << 10;

  struct Stack {
    const void* bottom;
    size_t size;
  };

  void switch_to([[maybe_unused]] Stack target, Stack* came_from) {
    void* saved = nullptr;
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_start_switch_fiber(&saved, target.bottom, target.size);
#endif
    other_ = std::move(other_).resume();
    arrive(saved, came_from);
  }

  static void arrive([[maybe_unused]] void* saved, [[maybe_unused]] Stack* came_from) {
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_finish_switch_fiber(saved, came_from ? &came_from->bottom : nullptr,
                                    came_from ? &came_from->size : nullptr);
#endif
  }

  std::function<void()> body_;
  boost::context::stack_context stack_;
  Stack caller_stack_{};
  /// The side that is not running.
  boost::context::fiber other_;
};

}  // namespace guardbit::simt
