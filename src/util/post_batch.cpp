#include "util/post_batch.h"

#include <algorithm>

#include "util/clock.h"
#include "util/error.h"

namespace cotenant {
namespace {

thread_local PostBatch* open_post_batch = nullptr;

}  // namespace

PostBatch::PostBatch(Duration longest_hold) : longest_hold_(longest_hold) {
  check(open_post_batch == nullptr, "a thread has one batch of posts at a time");
  open_post_batch = this;
}

PostBatch::~PostBatch() {
  open_post_batch = nullptr;
  flush();
}

void PostBatch::post(Target& target, Work work) {
  if (open_post_batch == nullptr) return target.post_now(std::move(work));
  open_post_batch->hold(target, std::move(work));
}

void PostBatch::hold(Target& target, Work work) {
  const Time now = clock_now();
  if (held_.empty()) flush_at_ = now + longest_hold_;
  auto held = std::ranges::find(held_, &target, [](const auto& each) { return each.first; });
  if (held == held_.end()) held = held_.emplace(held, &target, std::vector<Work>());
  held->second.push_back(std::move(work));
  if (now >= flush_at_) flush();
}

void PostBatch::flush() {
  for (auto& [target, pieces] : std::exchange(held_, {})) {
    target->post_now([all = std::move(pieces)]() mutable {
      for (Work& piece : all) std::exchange(piece, nullptr)();
    });
  }
}

}  // namespace cotenant
