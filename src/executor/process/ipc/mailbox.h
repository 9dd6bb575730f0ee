#pragma once

#include <sys/types.h>

#include <memory>
#include <span>
#include <string_view>

#include "executor/process/ipc/encoding.h"
#include "util/descriptor.h"
#include "util/time.h"

namespace cotenant::ipc {

// The start of one region of a sparse file, mapped as far as it is needed. A lack of memory or of
// address space throws ExecutionError.
class Window {
 public:
  static constexpr size_t kLeastSize = 64 << 10;  // A multiple of every page size.

  Window(int file, size_t offset, size_t limit);
  ~Window();
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;

  size_t size() const { return size_; }
  char* data() const { return data_; }

  // For its writer. It is a Grow.
  std::span<char> reserve(size_t bytes);

  // For its reader. Throws MalformedMessage if the other side has not written so much.
  std::string_view view(size_t bytes);

  // Notes the length of a message. trim() frees what those since the last trim have left unused, if
  // that is most of the window, and returns whether it did.
  void note_use(size_t bytes) { peak_ = std::max(peak_, bytes); }
  bool trim();

  void map(size_t bytes);

  // The content stays in the file, and is mapped again when it is touched.
  void drop_pages() const;

 private:
  int file_;
  size_t offset_;
  size_t limit_;
  char* data_ = nullptr;
  size_t size_ = 0;
  size_t peak_ = 0;
};

// Shared memory through which one thread of the front process and one of a worker take turns. The
// file is sealed at its size, so neither can make the other's mapping fault, and all that the front
// process reads of it may be nonsense.
class Mailbox {
 public:
  enum class Turn : uint32_t {
    kIdle,
    kRequest,    // The front process has written a request.
    kRunning,    // The worker has taken it.
    kNeedsRoom,  // The worker waits for GPU memory, until the turn is kRunning again.
    kCalling,    // The worker has written calls to other models, and waits likewise for answers.
    kReply,      // The worker has written the reply.
    kClosed,
  };

  // For the front process to make a mailbox of, and to send. Throws ExecutionError.
  static Descriptor make_file();

  explicit Mailbox(Descriptor file);

  int file() const { return file_.get(); }
  Turn turn() const;

  // Sets the turn, and wakes the other side.
  void pass(Turn turn);

  // Sleeps if the turn is still `seen`. It may return early.
  void wait_while(Turn seen, Duration limit = kNever) const;
  void wake() const;

  // The front process's side. A request is written to request_space(), and then posted.
  const Grow& request_space() const { return grow_requests_; }
  void post_request(size_t bytes);
  void ask_to_stop();
  uint64_t room_needed() const;
  pid_t worker_thread() const;
  pid_t delegate() const;  // The process that does the present run for that thread, or 0.

  // Whether the worker has said, since this was last asked, that it is compiling a model.
  bool take_compiling();

  // A private copy, since the worker could change the original while it is checked.
  struct Copy {
    std::string_view bytes;
    std::shared_ptr<const void> owner;
  };
  Copy take_reply(uint64_t most_bytes = UINT64_MAX);  // A larger one is Fault::kTooLarge.

  // Calls and their answers both go where the reply will, since the request is still in use. So
  // calls are read with take_reply(), and answers are written to reply_space().
  void post_answers(size_t bytes);

  // Call this now and then between requests, while it is grown, to give memory back.
  bool is_grown() const { return requests_.size() + replies_.size() > 2 * Window::kLeastSize; }
  void trim();

  // The worker's side. The request is valid until the reply is posted.
  void attach_thread();
  std::string_view take_request();
  bool is_asked_to_stop() const;
  void wait_for_room(uint64_t bytes);
  void report_compiling();
  void report_delegate(pid_t process);
  const Grow& reply_space() const { return grow_replies_; }
  void post_reply(size_t bytes);
  void post_calls(size_t bytes);
  std::string_view take_answers();  // They are valid until reply_space() is next used.

 private:
  struct Header;
  Header& header() const;

  Descriptor file_;
  size_t region_size_;
  Window header_;
  Window requests_;
  Window replies_;
  Grow grow_requests_ = [this](size_t bytes) { return requests_.reserve(bytes); };
  Grow grow_replies_ = [this](size_t bytes) { return replies_.reserve(bytes); };
  uint32_t trims_seen_ = 0;
};

}  // namespace cotenant::ipc
