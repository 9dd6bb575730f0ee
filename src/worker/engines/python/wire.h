#pragma once

#include <list>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "worker/engines/plugin.h"

// The messages between a worker and an interpreter, which take turns on a stream socket. The other
// end is src/python/cotenant_model/channel.py.
//
// A message is a prefix of four numbers (its kind, its count of numbers, the bytes of its texts and
// its whole length), then its numbers, then its texts, each ended by a zero, and then the data of
// each tensor. Numbers have 64 bits. The texts and each tensor's data are padded to 16 bytes.
namespace cotenant::python {

// No stray bytes are likely to be taken for one of these.
enum class MessageKind : int64_t {
  kOpened = 0x636f74656e000001,  // The configuration, and the inputs' and outputs' descriptions.
  kRequests,                     // From the worker. The answer is kResponses or kCalls.
  kResponses,                    // From the worker too, in answer to kCalls.
  kCalls,
  kFinalize,  // From the worker.
};

// The other end has gone.
struct ChannelClosed : std::runtime_error {
  ChannelClosed() : std::runtime_error("closed its connection") {}
};

struct MalformedReply : std::runtime_error {
  explicit MalformedReply(const std::string& problem)
      : std::runtime_error("sent a malformed reply: " + problem) {}
};

// Collects a message. Tensors' data is not copied, and must last until it has been sent.
class MessageWriter {
 public:
  explicit MessageWriter(MessageKind kind);

  void put(std::span<const cotenant_request> requests);
  void put(std::span<const cotenant_response> responses);

  // Throws ChannelClosed.
  void send(int socket);

 private:
  void put_count(size_t count) { numbers_.push_back(static_cast<int64_t>(count)); }
  void put_text(const char* text);
  void put_tensors(cotenant_tensors tensors);

  std::vector<int64_t> numbers_;  // The prefix, too.
  std::string texts_;
  std::vector<std::string_view> data_;
};

// A message that has been received. What is taken from it points into it. A model can write to the
// socket too, so each function throws MalformedReply unless what it reads is well formed.
class Message {
 public:
  using Allocate = void* (*)(size_t);
  using Deallocate = void (*)(void*);

  // Blocks. Throws ChannelClosed, or std::bad_alloc once it has skipped the message.
  Message(int socket, Allocate allocate, Deallocate deallocate);

  MessageKind kind() const { return kind_; }

  const char* take_text();
  cotenant_tensors take_descriptions();
  std::vector<cotenant_response> take_responses();
  std::vector<cotenant_call> take_calls();

 private:
  std::span<const int64_t> take_numbers(size_t count);
  int64_t take_number(int64_t least, int64_t most);
  size_t take_count();
  const char* take_parameters();
  cotenant_tensor take_description(int64_t least_length);
  cotenant_tensors take_tensors();

  std::unique_ptr<void, Deallocate> bytes_;
  MessageKind kind_ = MessageKind::kResponses;
  std::span<const int64_t> numbers_;  // These three are what has yet to be taken.
  std::string_view texts_;
  std::string_view data_;
  std::list<std::vector<cotenant_tensor>> tensors_;
  std::list<std::vector<const char*>> names_;
};

}  // namespace cotenant::python
