#include "worker/engines/python/wire.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <utility>

#include "tensor/fit.h"

namespace cotenant::python {
namespace {

struct Prefix {
  MessageKind kind;
  uint64_t numbers;
  uint64_t text_bytes;
  uint64_t bytes;
};
constexpr size_t kPrefixNumbers = sizeof(Prefix) / sizeof(int64_t);

constexpr size_t kAlignment = 16;
constexpr std::array<char, kAlignment> kZeros{};
constexpr size_t kFirstRead = 8 << 10;  // Most messages come whole in one read of this size.
constexpr int64_t kMostAxes = 64;       // As in NumPy.
constexpr int64_t kLastStatusCode = 16;

size_t padding_after(size_t bytes) { return -bytes % kAlignment; }

// Reads at least `least` bytes, and returns how many.
size_t receive(int socket, std::span<char> space, size_t least) {
  size_t done = 0;
  while (done < least) {
    const ssize_t count = ::recv(socket, space.data() + done, space.size() - done,
                                 least == space.size() ? MSG_WAITALL : 0);
    if (count == 0 || (count < 0 && errno != EINTR)) throw ChannelClosed();
    done += std::max<ssize_t>(count, 0);
  }
  return done;
}

void send_all(int socket, std::span<iovec> parts) {
  while (!parts.empty()) {
    const msghdr message{.msg_iov = parts.data(),
                         .msg_iovlen = std::min<size_t>(parts.size(), IOV_MAX)};
    const ssize_t count = ::sendmsg(socket, &message, MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) throw ChannelClosed();
    size_t sent = std::max<ssize_t>(count, 0);
    for (; !parts.empty() && sent >= parts[0].iov_len; parts = parts.subspan(1)) {
      sent -= parts[0].iov_len;
    }
    if (sent > 0)
      parts[0] = {static_cast<char*>(parts[0].iov_base) + sent, parts[0].iov_len - sent};
  }
}

}  // namespace

MessageWriter::MessageWriter(MessageKind kind) {
  constexpr size_t kUsualSize = 64;
  numbers_.reserve(kUsualSize);
  numbers_.assign(kPrefixNumbers, static_cast<int64_t>(kind));
}

void MessageWriter::put_text(const char* text) {
  texts_.append(text != nullptr ? text : "").push_back('\0');
}

void MessageWriter::put_tensors(cotenant_tensors tensors) {
  put_count(tensors.count);
  for (const cotenant_tensor& tensor : std::span(tensors.items, tensors.count)) {
    put_text(tensor.name);
    numbers_.insert(numbers_.end(), {tensor.type, tensor.rank});
    numbers_.insert(numbers_.end(), tensor.shape, tensor.shape + tensor.rank);
    put_count(tensor.bytes);
    data_.emplace_back(static_cast<const char*>(tensor.data), tensor.bytes);
  }
}

void MessageWriter::put(std::span<const cotenant_request> requests) {
  put_count(requests.size());
  for (const cotenant_request& request : requests) {
    put_text(request.id);
    put_text(request.parameters);
    put_count(request.output_count);
    for (const char* name : std::span(request.output_names, request.output_count)) put_text(name);
    put_tensors(request.inputs);
  }
}

void MessageWriter::put(std::span<const cotenant_response> responses) {
  put_count(responses.size());
  for (const cotenant_response& response : responses) {
    numbers_.push_back(response.code);
    put_text(response.error);
    put_text(response.parameters);
    put_tensors(response.outputs);
  }
}

void MessageWriter::send(int socket) {
  std::vector<iovec> parts;
  parts.reserve(3 + 2 * data_.size());
  size_t bytes = 0;
  const auto add = [&](const void* data, size_t size) {
    if (size > 0) parts.push_back({const_cast<void*>(data), size});
    bytes += size;
  };
  add(numbers_.data(), numbers_.size() * sizeof(int64_t));
  add(texts_.data(), texts_.size());
  for (const std::string_view data : data_) {
    add(kZeros.data(), padding_after(bytes));
    add(data.data(), data.size());
  }
  add(kZeros.data(), padding_after(bytes));
  numbers_[1] = static_cast<int64_t>(numbers_.size() - kPrefixNumbers);
  numbers_[2] = std::ssize(texts_);
  numbers_[3] = static_cast<int64_t>(bytes);
  send_all(socket, parts);
}

Message::Message(int socket, Allocate allocate, Deallocate deallocate)
    : bytes_(nullptr, deallocate) {
  std::array<char, kFirstRead> first;
  const size_t got = receive(socket, first, sizeof(Prefix));
  Prefix prefix;
  std::memcpy(&prefix, first.data(), sizeof prefix);
  if (prefix.kind < MessageKind::kOpened || prefix.kind > MessageKind::kCalls) {
    throw MalformedReply("it is of no known kind");
  }
  if (got > prefix.bytes || prefix.bytes % kAlignment != 0 ||
      prefix.numbers > (prefix.bytes - sizeof prefix) / sizeof(int64_t)) {
    throw MalformedReply("its length is wrong");
  }
  bytes_.reset(allocate(prefix.bytes));
  if (!bytes_) {
    for (size_t left = prefix.bytes - got; left > 0;) {
      left -= receive(socket, std::span(first).first(std::min(left, first.size())), 1);
    }
    throw std::bad_alloc();
  }
  auto* start = static_cast<char*>(bytes_.get());
  std::memcpy(start, first.data(), got);
  receive(socket, {start + got, prefix.bytes - got}, prefix.bytes - got);

  kind_ = prefix.kind;
  numbers_ = {static_cast<const int64_t*>(bytes_.get()) + kPrefixNumbers, prefix.numbers};
  const std::string_view whole(start, prefix.bytes);
  const size_t texts_start = sizeof prefix + numbers_.size_bytes();
  texts_ = whole.substr(texts_start, prefix.text_bytes);
  const size_t texts_end = texts_start + texts_.size();
  data_ = whole.substr(texts_end + padding_after(texts_end));
}

std::span<const int64_t> Message::take_numbers(size_t count) {
  if (count > numbers_.size()) throw MalformedReply("it has too few numbers");
  return std::exchange(numbers_, numbers_.subspan(count)).first(count);
}

int64_t Message::take_number(int64_t least, int64_t most) {
  const int64_t number = take_numbers(1)[0];
  if (number < least || number > most) throw MalformedReply("a number is out of range");
  return number;
}

// Each item of a list has a text.
size_t Message::take_count() { return take_number(0, std::ssize(texts_)); }

const char* Message::take_text() {
  const size_t end = texts_.find('\0');
  if (end == std::string_view::npos) throw MalformedReply("it has too few texts");
  return std::exchange(texts_, texts_.substr(end + 1)).data();
}

const char* Message::take_parameters() {
  const char* text = take_text();
  const std::string_view object = text;
  if (!object.starts_with('{') || !object.ends_with('}')) {
    throw MalformedReply("its parameters are not an object");
  }
  return text;
}

cotenant_tensor Message::take_description(int64_t least_length) {
  cotenant_tensor tensor{.name = take_text()};
  tensor.type = static_cast<int32_t>(
      take_number(static_cast<int64_t>(DataType::kBool), static_cast<int64_t>(DataType::kBf16)));
  tensor.rank = static_cast<int32_t>(take_number(0, kMostAxes));
  tensor.shape = numbers_.data();
  for (int axis = 0; axis < tensor.rank; ++axis) take_number(least_length, INT64_MAX);
  return tensor;
}

cotenant_tensors Message::take_descriptions() {
  std::vector<cotenant_tensor>& tensors = tensors_.emplace_back();
  for (size_t left = take_count(); left > 0; --left) {
    tensors.push_back(take_description(-1));
    tensors.back().optional = static_cast<int32_t>(take_number(0, 1));
  }
  return {tensors.data(), tensors.size()};
}

cotenant_tensors Message::take_tensors() {
  std::vector<cotenant_tensor>& tensors = tensors_.emplace_back();
  for (size_t left = take_count(); left > 0; --left) {
    cotenant_tensor& tensor = tensors.emplace_back(take_description(0));
    tensor.bytes = take_number(0, std::ssize(data_));
    tensor.data = data_.data();
    if (!fills_shape(data_.substr(0, tensor.bytes), static_cast<DataType>(tensor.type),
                     {tensor.shape, tensor.shape + tensor.rank})) {
      throw MalformedReply("a tensor does not fit its shape");
    }
    data_.remove_prefix(tensor.bytes + padding_after(tensor.bytes));
  }
  return {tensors.data(), tensors.size()};
}

std::vector<cotenant_response> Message::take_responses() {
  std::vector<cotenant_response> responses;
  for (size_t left = take_count(); left > 0; --left) {
    cotenant_response& response = responses.emplace_back();
    response.code = static_cast<int32_t>(take_number(0, kLastStatusCode));
    response.error = take_text();
    response.parameters = take_parameters();
    response.outputs = take_tensors();
  }
  return responses;
}

std::vector<cotenant_call> Message::take_calls() {
  std::vector<cotenant_call> calls;
  for (size_t left = take_count(); left > 0; --left) {
    cotenant_call& call = calls.emplace_back();
    call.model = take_text();
    call.version = take_number(INT64_MIN, INT64_MAX);
    call.timeout_us = take_number(0, INT64_MAX);
    call.asks_readiness = static_cast<int32_t>(take_number(0, 1));
    call.request.id = take_text();
    call.request.parameters = take_parameters();
    std::vector<const char*>& names = names_.emplace_back(take_count());
    for (const char*& name : names) name = take_text();
    call.request.output_names = names.data();
    call.request.output_count = names.size();
    call.request.inputs = take_tensors();
  }
  return calls;
}

}  // namespace cotenant::python
