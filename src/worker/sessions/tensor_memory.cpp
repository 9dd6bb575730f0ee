#include "worker/sessions/tensor_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstdlib>
#include <map>
#include <thread>
#include <utility>

#include "util/background.h"
#include "util/clock.h"
#include "util/mutex.h"
#include "util/scheduling.h"
#include "worker/sessions/idle_blocks.h"

namespace cotenant {
namespace {

constexpr size_t kTensorAlignment = 64;
constexpr size_t kSmallestBlock = 64 << 10;  // malloc reuses smaller ones well.
constexpr size_t kLargestBlock = size_t{1} << 60;

// Lies before each allocation's data.
struct alignas(kTensorAlignment) BlockHeader {
  size_t mapped_bytes;  // 0 if it is malloc's.
  bool is_reused;
};

constexpr int kCollapse = 25;  // MADV_COLLAPSE, which older C libraries do not declare.

thread_local bool is_loading_weights = false;
thread_local std::map<char*, size_t> loaded_blocks;

// A small batch reads every weight once, and so misses the TLB on each small page. The blocks are
// mostly too small for a huge page, but lie side by side. A kernel that refuses costs only speed.
void move_to_huge_pages(const std::map<char*, size_t>& blocks) {
  const auto page = static_cast<size_t>(::getpagesize());
  for (auto block = blocks.begin(); block != blocks.end();) {
    char* const start = block->first;
    size_t bytes = 0;
    for (; block != blocks.end() && block->first == start + bytes; ++block) {
      bytes += (block->second + page - 1) / page * page;
    }
    ::madvise(start, bytes, kCollapse);
  }
}

// Eight sizes for each doubling, so that tensors of nearly one size share blocks.
size_t block_size_for(size_t bytes) {
  const size_t step = std::bit_floor(bytes) / 8;
  return (bytes + step - 1) / step * step;
}

void* map_block(size_t bytes) {
  void* start = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return start != MAP_FAILED ? start : nullptr;
}

void unmap_blocks(const std::vector<IdleBlocks::Block>& blocks) {
  for (const auto& [start, bytes] : blocks) ::munmap(start, bytes);
}

class BlockCache {
 public:
  // Never destroyed: tensors may outlive static objects.
  static BlockCache& instance() {
    static BlockCache& cache = *new BlockCache;
    return cache;
  }

  IdleBlocks::Block take(size_t bytes) {
    MutexLock lock(mutex_);
    if (const auto block = idle_.take(bytes)) return *block;
    const std::vector<IdleBlocks::Block> superseded = idle_.take_superseded(bytes);
    lock.unlock();
    unmap_blocks(superseded);
    return {map_block(bytes), bytes};
  }

  void keep(IdleBlocks::Block block) {
    const MutexLock lock(mutex_);
    idle_.add(block, clock_now());
    if (idle_.may_expire()) has_surplus_.notify_one();
  }

  void clear() {
    MutexLock lock(mutex_);
    const std::vector<IdleBlocks::Block> blocks = idle_.take_all();
    lock.unlock();
    unmap_blocks(blocks);
  }

 private:
  BlockCache() {
    start_at_normal_priority([this] { expire_forever(); }).detach();
  }

  [[noreturn]] void expire_forever() {
    name_thread("tensor-memory");
    pin_thread(allowed_cores(::getpid()));
    while (true) {
      MutexLock lock(mutex_);
      while (!idle_.may_expire()) has_surplus_.wait(mutex_);
      const std::vector<IdleBlocks::Block> expired = idle_.take_expired(clock_now());
      lock.unlock();
      unmap_blocks(expired);
      std::this_thread::sleep_for(IdleBlocks::kHoldTime / 8);
    }
  }

  Mutex mutex_;
  Condition has_surplus_;
  IdleBlocks idle_ GUARDED_BY(mutex_);
};

void* try_allocate(size_t bytes) {
  IdleBlocks::Block block{};
  if (bytes < kSmallestBlock) {
    if (::posix_memalign(&block.start, kTensorAlignment, bytes) != 0) return nullptr;
  } else if (is_loading_weights) {
    block = {map_block(bytes), bytes};
    if (block.start != nullptr) loaded_blocks[static_cast<char*>(block.start)] = bytes;
  } else {
    block = BlockCache::instance().take(block_size_for(bytes));
  }
  if (block.start == nullptr) return nullptr;
  return new (block.start) BlockHeader{block.bytes, !is_loading_weights} + 1;
}

}  // namespace

void* allocate_tensor_memory(size_t bytes) {
  if (bytes > kLargestBlock) return nullptr;
  // Vectorised kernels read a little past a tensor's end, and engines' own allocators allow for it.
  const size_t padded = sizeof(BlockHeader) + bytes + kTensorAlignment;
  if (void* data = try_allocate(padded)) return data;
  release_idle_tensor_memory();
  return try_allocate(padded);
}

void free_tensor_memory(void* data) {
  if (data == nullptr) return;
  BlockHeader* header = static_cast<BlockHeader*>(data) - 1;
  if (header->mapped_bytes == 0) {
    std::free(header);
  } else if (header->is_reused) {
    BlockCache::instance().keep({header, header->mapped_bytes});
  } else {
    if (is_loading_weights) loaded_blocks.erase(reinterpret_cast<char*>(header));
    ::munmap(header, header->mapped_bytes);
  }
}

void release_idle_tensor_memory() { BlockCache::instance().clear(); }

LoadingWeights::LoadingWeights() {
  BlockCache::instance();  // Its thread starts here, where a failure can be reported.
  is_loading_weights = true;
}

LoadingWeights::~LoadingWeights() {
  is_loading_weights = false;
  move_to_huge_pages(std::exchange(loaded_blocks, {}));
}

}  // namespace cotenant
