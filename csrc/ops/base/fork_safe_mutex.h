#pragma once

#include <pthread.h>

#include <mutex>

namespace torch_inplace::ops {

// The one mutex of `Owner`. A fork waits for it, or the child could find it held by a thread that
// is gone. Its holder must wait for nothing else, and least of all for the GIL.
template <class Owner>
std::mutex& fork_safe_mutex() {
  static std::mutex mutex;
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return mutex;
}

}  // namespace torch_inplace::ops
