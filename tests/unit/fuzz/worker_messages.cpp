#include <algorithm>

#include "executor/process/ipc/messages.h"
#include "fuzz/parsers.h"

namespace cotenant::fuzz {
namespace {

void check_tensors(const std::vector<Tensor>& tensors, std::string_view message) {
  for (const Tensor& tensor : tensors) {
    check(tensor.data.data() >= message.data() && tensor.data.end() <= message.end(),
          "a tensor lies within its message");
    const bool whole = tensor.type == DataType::kBytes
                           ? split_bytes_elements(tensor.data).value().size() == tensor.elements()
                           : tensor.data.size() == tensor.elements() * element_size(tensor.type);
    check(whole && count_elements(tensor.shape), "a tensor's data is what its shape says");
  }
}

template <typename Message>
std::string encoded(const Message& message) {
  if constexpr (requires { ipc::encode(message); }) {
    return ipc::encode(message);
  } else {
    std::string bytes;
    bytes.resize(ipc::encode(message, [&](size_t size) {
      bytes.resize(std::max(size, bytes.size()));
      return std::span(bytes);
    }));
    return bytes;
  }
}

// What is accepted can be written, and is then read as the same.
auto read_worker_message(std::string_view bytes, const auto& decode)
    -> std::optional<decltype(decode(bytes))> {
  std::optional<decltype(decode(bytes))> message;
  try {
    message = decode(bytes);
  } catch (const ipc::MalformedMessage&) {
    return std::nullopt;
  }
  const std::string again = encoded(*message);
  check(encoded(decode(again)) == again, "a message survives being sent again");
  return message;
}

}  // namespace

void read_worker_messages(std::string_view bytes) {
  read_worker_message(bytes, ipc::decode_command);
  read_worker_message(bytes, ipc::decode_notice);
  const auto request = read_worker_message(bytes, ipc::decode_request);
  if (const auto* run = request ? std::get_if<ipc::RunRequest>(&*request) : nullptr) {
    check_tensors(run->inputs, bytes);
  }
  const auto reply = read_worker_message(
      bytes, [](std::string_view given) { return ipc::decode_reply(given, nullptr); });
  if (const auto* run = reply ? std::get_if<ipc::RunReply>(&*reply) : nullptr) {
    check_tensors(run->outputs, bytes);
  }
  const auto calls = read_worker_message(
      bytes, [](std::string_view given) { return ipc::decode_calls(given, nullptr); });
  for (const ModelCall& call : calls.value_or(std::vector<ModelCall>())) {
    check_tensors(call.request.inputs, bytes);
  }
}

}  // namespace cotenant::fuzz
