// swapcontext makes a system call, and the tests switch millions of times, so ucontext only starts
// a fiber. Build this file without sanitizers: they would take each jump for an unwinding.
#include "fiber.h"

#include <sys/mman.h>
#include <ucontext.h>

namespace torch_inplace::simulator {
namespace {

constexpr size_t kStackBytes = 256 << 10;

Fiber* starting = nullptr;

// GCC wants the two builtins in different functions.
[[gnu::noipa]] void jump(void** target) { __builtin_longjmp(target, 1); }

}  // namespace

void Fiber::work() {
  for (Fiber* const self = starting;; self->pause()) (*self->task_)();
}

void Fiber::resume(const std::function<void()>& task) {
  task_ = &task;
  if (__builtin_setjmp(outside_)) return;
  if (stack_) jump(inside_);

  stack_ = static_cast<char*>(
      mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stack_, 0, kStackBytes};
  context.uc_link = nullptr;
  makecontext(&context, work, 0);
  starting = this;
  setcontext(&context);
}

void Fiber::pause() {
  if (!__builtin_setjmp(inside_)) jump(outside_);
}

}  // namespace torch_inplace::simulator
