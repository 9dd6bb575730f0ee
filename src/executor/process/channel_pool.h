#pragma once

#include <map>

#include "executor/process/connection.h"

namespace cotenant {

// The channels of one slot, which all its sessions share. There are as many as have been needed at
// once, and the first free one is used, so that one thread of the worker stays warm. Thread-safe.
class ChannelPool {
 public:
  ChannelPool(std::shared_ptr<WorkerConnection> worker, const StreamSlot& slot);

  struct GiveBack {
    void operator()(WorkerChannel* channel) const { channel->give_back(); }
  };
  using Lease = std::unique_ptr<WorkerChannel, GiveBack>;

  // A thread cannot leave a low priority, so each level has its own channels. Throws
  // ExecutionError.
  Lease take(int level = 0);

  // Adds the first channel, so that no request waits for that. Throws ExecutionError.
  void prepare();

 private:
  std::shared_ptr<WorkerConnection> worker_;
  std::vector<int> cores_;
  Mutex mutex_;
  std::map<int, std::vector<std::shared_ptr<WorkerChannel>>> by_level_ GUARDED_BY(mutex_);
};

}  // namespace cotenant
