#include "executor/process/ipc/mailbox.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <atomic>
#include <system_error>

#include "executor/executor.h"
#include "util/text.h"

namespace cotenant::ipc {
namespace {

// A file's length takes neither memory nor address space.
constexpr size_t kFileSize = size_t{1} << 40;
// Copying a longer message unmaps its pages as it goes, so that it does not count twice in the
// resident memory of one process.
constexpr size_t kMostResident = 64 << 20;
constexpr size_t kBlockSize = 512;  // Of st_blocks.

[[noreturn]] void throw_shortage(size_t bytes, int error) {
  throw ExecutionError(Fault::kMemory,
                       fmt::format("cannot share {} with a worker: {}", format_bytes(bytes),
                                   std::generic_category().message(error)));
}

size_t rounded_up(size_t bytes) {
  return std::max<size_t>(1, (bytes + Window::kLeastSize - 1) / Window::kLeastSize) *
         Window::kLeastSize;
}

struct stat status_of(int file) {
  struct stat status{};
  ::fstat(file, &status);
  return status;
}

// The file is a header, and then two regions of this size.
size_t region_size_of(int file) {
  const auto size = static_cast<size_t>(status_of(file).st_size);
  if (size < 3 * Window::kLeastSize) throw MalformedMessage("a mailbox is too small");
  return (size / Window::kLeastSize - 1) / 2 * Window::kLeastSize;
}

}  // namespace

Window::Window(int file, size_t offset, size_t limit)
    : file_(file), offset_(offset), limit_(limit) {
  map(kLeastSize);
}

Window::~Window() { ::munmap(data_, size_); }

void Window::map(size_t bytes) {
  const size_t size = std::min(rounded_up(bytes), limit_);
  if (size <= size_) {
    if (size < size_) ::munmap(data_ + size, size_ - size);
  } else {
    void* data = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file_,
                        static_cast<off_t>(offset_));
    if (data == MAP_FAILED) throw_shortage(size, errno);
    if (data_ != nullptr) ::munmap(data_, size_);
    data_ = static_cast<char*>(data);
  }
  size_ = size;
}

std::span<char> Window::reserve(size_t bytes) {
  if (bytes > size_) {
    if (bytes > limit_) throw_shortage(bytes, EFBIG);
    const size_t had = size_;
    map(std::max(bytes, size_ + size_ / 4));
    // A page that cannot be had is an error here, and would be a signal when it is touched.
    while (::fallocate(file_, 0, static_cast<off_t>(offset_), static_cast<off_t>(size_)) != 0) {
      const int error = errno;
      if (error == EINTR) continue;
      map(had);
      throw_shortage(bytes, error);
    }
  }
  if (bytes <= kMostResident) return {data_, std::min(size_, kMostResident)};
  drop_pages();
  return {data_, std::min(size_, bytes + kMostResident / 2)};
}

std::string_view Window::view(size_t bytes) {
  if (bytes > size_) {
    // Reading a hole would fill it, at this process's cost.
    if (bytes > limit_ || bytes > static_cast<size_t>(status_of(file_).st_blocks) * kBlockSize) {
      throw MalformedMessage("it is longer than what was written");
    }
    map(bytes);
  }
  return {data_, bytes};
}

void Window::drop_pages() const { ::madvise(data_, size_, MADV_DONTNEED); }

bool Window::trim() {
  const size_t needed = rounded_up(std::exchange(peak_, 0));
  if (2 * needed > size_) return false;
  map(needed);
  ::fallocate(file_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              static_cast<off_t>(offset_ + size_), static_cast<off_t>(limit_ - size_));
  return true;
}

struct Mailbox::Header {
  std::atomic<Turn> turn;       // The futex. It orders the use of all the rest.
  std::atomic<uint32_t> trims;  // So that the worker shrinks its mappings too.
  std::atomic<uint64_t> bytes;  // Of the latest message, or the room needed.
  std::atomic<uint32_t> stops;  // Non-zero asks the present request to stop.
  std::atomic<int32_t> thread;  // The worker's.
  std::atomic<uint32_t> is_compiling;
  std::atomic<int32_t> delegate;
};

Descriptor Mailbox::make_file() {
  rlimit limit{};
  ::getrlimit(RLIMIT_FSIZE, &limit);
  const size_t size = std::min<rlim_t>(kFileSize, limit.rlim_cur);
  if (size < 3 * Window::kLeastSize) throw_shortage(3 * Window::kLeastSize, EFBIG);
  Descriptor file(::memfd_create("cotenant-mailbox", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ::ftruncate(file.get(), static_cast<off_t>(size)) != 0 ||
      ::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    throw_shortage(Window::kLeastSize, errno);
  }
  return file;
}

Mailbox::Mailbox(Descriptor file)
    : file_(std::move(file)),
      region_size_(region_size_of(file_.get())),
      header_(file_.get(), 0, Window::kLeastSize),
      requests_(file_.get(), Window::kLeastSize, region_size_),
      replies_(file_.get(), Window::kLeastSize + region_size_, region_size_) {}

Mailbox::Header& Mailbox::header() const { return *reinterpret_cast<Header*>(header_.data()); }

Mailbox::Turn Mailbox::turn() const { return header().turn; }

void Mailbox::pass(Turn turn) {
  header().turn = turn;
  wake();
}

void Mailbox::wake() const { ::syscall(SYS_futex, &header().turn, FUTEX_WAKE, 2); }

void Mailbox::wait_while(Turn seen, Duration limit) const {
  const timespec time{limit.count() / std::nano::den, limit.count() % std::nano::den};
  ::syscall(SYS_futex, &header().turn, FUTEX_WAIT, static_cast<uint32_t>(seen),
            limit == kNever ? nullptr : &time);
}

void Mailbox::post_request(size_t bytes) {
  requests_.note_use(bytes);
  header().bytes.store(bytes, std::memory_order_relaxed);
  header().stops.store(0, std::memory_order_relaxed);
  header().delegate.store(0, std::memory_order_relaxed);
  pass(Turn::kRequest);
}

void Mailbox::ask_to_stop() { header().stops = 1; }
uint64_t Mailbox::room_needed() const { return header().bytes; }
pid_t Mailbox::worker_thread() const { return header().thread; }
pid_t Mailbox::delegate() const { return header().delegate; }

Mailbox::Copy Mailbox::take_reply(uint64_t most_bytes) {
  const std::string_view shared = replies_.view(header().bytes);
  replies_.note_use(shared.size());
  if (shared.size() > most_bytes) {
    throw ExecutionError(Fault::kTooLarge, "its reply is larger than " + format_bytes(most_bytes));
  }
  // Words, so that the copy is aligned for every type of element.
  auto words = std::make_shared_for_overwrite<uint64_t[]>(shared.size() / sizeof(uint64_t) + 1);
  auto* copy = reinterpret_cast<char*>(words.get());
  for (size_t done = 0; done < shared.size();) {
    if (done > 0) replies_.drop_pages();
    done += shared.copy(copy + done, kMostResident, done);
  }
  return {{copy, shared.size()}, std::move(words)};
}

void Mailbox::post_answers(size_t bytes) {
  replies_.note_use(bytes);
  header().bytes.store(bytes, std::memory_order_relaxed);
  pass(Turn::kRunning);
}

void Mailbox::trim() {
  for (Window* window : {&requests_, &replies_}) {
    if (window->trim()) ++header().trims;
  }
}

bool Mailbox::take_compiling() { return header().is_compiling.exchange(0) != 0; }

void Mailbox::report_compiling() { header().is_compiling = 1; }

void Mailbox::report_delegate(pid_t process) { header().delegate = process; }

void Mailbox::attach_thread() { header().thread = static_cast<int32_t>(::syscall(SYS_gettid)); }

std::string_view Mailbox::take_request() {
  header().turn = Turn::kRunning;
  if (const uint32_t trims = header().trims; std::exchange(trims_seen_, trims) != trims) {
    requests_.map(0);
    replies_.map(0);
  }
  return requests_.view(header().bytes);
}

bool Mailbox::is_asked_to_stop() const { return header().stops != 0; }

void Mailbox::wait_for_room(uint64_t bytes) {
  header().bytes = bytes;
  pass(Turn::kNeedsRoom);
  while (turn() == Turn::kNeedsRoom) wait_while(Turn::kNeedsRoom);
}

void Mailbox::post_reply(size_t bytes) {
  header().bytes.store(bytes, std::memory_order_relaxed);
  pass(Turn::kReply);
}

void Mailbox::post_calls(size_t bytes) {
  header().bytes.store(bytes, std::memory_order_relaxed);
  pass(Turn::kCalling);
}

std::string_view Mailbox::take_answers() { return replies_.view(header().bytes); }

}  // namespace cotenant::ipc
