// A stack of its own for a simulated thread, so that it can stop at a barrier.
#pragma once

#include <functional>

namespace torch_inplace::simulator {

class Fiber {
 public:
  // Goes on from the last pause, or else starts `task`. Returns when it pauses or ends.
  void resume(const std::function<void()>& task);
  void pause();

 private:
  static void work();

  char* stack_ = nullptr;
  const std::function<void()>* task_ = nullptr;
  void* inside_[5];  // buffers of __builtin_setjmp
  void* outside_[5];
};

}  // namespace torch_inplace::simulator
