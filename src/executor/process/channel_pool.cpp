#include "executor/process/channel_pool.h"

namespace cotenant {

ChannelPool::ChannelPool(std::shared_ptr<WorkerConnection> worker, const StreamSlot& slot)
    : worker_(std::move(worker)) {
  if (!slot.cores.empty()) cores_ = {slot.cores.front()};
}

void ChannelPool::prepare() {
  const MutexLock lock(mutex_);
  auto& channels = by_level_[0];
  if (channels.empty()) channels.emplace_back(worker_->add_channel(cores_, false))->give_back();
}

ChannelPool::Lease ChannelPool::take(int level) {
  const MutexLock lock(mutex_);
  auto& channels = by_level_[level];
  for (auto channel = channels.begin(); channel != channels.end();) {
    if (!(*channel)->try_take()) {
      ++channel;
    } else if ((*channel)->is_cut()) {
      channel = channels.erase(channel);
    } else {
      return Lease(channel->get());
    }
  }
  return Lease(channels.emplace_back(worker_->add_channel(cores_, false, {}, level)).get());
}

}  // namespace cotenant
