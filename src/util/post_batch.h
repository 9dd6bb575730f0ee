#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "util/time.h"

namespace cotenant {

// While one lives, the work that its thread posts to other threads is held back, so that each of
// those is woken once for many pieces. A network thread would otherwise interrupt a model for every
// reply of a batch.
class PostBatch {
 public:
  using Work = std::function<void()>;

  // A thread that takes work.
  class Target {
   public:
    virtual ~Target() = default;
    virtual void post_now(Work work) = 0;
  };

  // What is held goes out with the first post that comes `longest_hold` after it, or at the end.
  explicit PostBatch(Duration longest_hold);
  ~PostBatch();
  PostBatch(const PostBatch&) = delete;
  PostBatch& operator=(const PostBatch&) = delete;

  // Through the calling thread's batch, if it has one. A target gets its work in order.
  static void post(Target& target, Work work);

 private:
  void hold(Target& target, Work work);
  void flush();

  Duration longest_hold_;
  Time flush_at_ = kNever;
  std::vector<std::pair<Target*, std::vector<Work>>> held_;
};

}  // namespace cotenant
