// A thread that lasts from call to call. Under qemu, each thread that ends leaks memory.
#pragma once

#include <condition_variable>
#include <future>
#include <thread>

namespace torch_inplace::testing {

// Each has a lock of its own, since a shared one would order tasks and hide their races.
class Worker {
 public:
  ~Worker() {
    start([this] { ends_ = true; });
    thread_.join();
  }

  // The job before must have finished.
  std::future<void> start(std::function<void()> job) {
    const std::lock_guard lock(mutex_);
    job_ = std::packaged_task<void()>(std::move(job));
    posted_.notify_one();
    return job_.get_future();
  }

 private:
  void serve() {
    while (!ends_) {
      std::unique_lock lock(mutex_);
      posted_.wait(lock, [&] { return job_.valid(); });
      std::packaged_task<void()> job = std::move(job_);
      lock.unlock();
      job();
    }
  }

  std::mutex mutex_;
  std::condition_variable posted_;
  std::packaged_task<void()> job_;
  bool ends_ = false;
  std::thread thread_{[this] { serve(); }};
};

}  // namespace torch_inplace::testing
