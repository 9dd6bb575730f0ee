#pragma once

#include <memory>
#include <string>
#include <vector>

#include "api/protocol/protocol.h"
#include "tensor/scattered.h"

namespace inference {
class ModelInferRequest;
}

// What gRPC's messages mean. Nothing here knows about calls or connections.
namespace cotenant::rpc {

// A serialised message in pieces, so that a large tensor is sent from where it lies.
struct Piece {
  std::string bytes;
  Tensor then;  // Its data follows the bytes.
};
using Pieces = std::vector<Piece>;

class InferMessage {
 public:
  // `owner` keeps the serialised message alive. Throws InputError.
  InferMessage(const Fragments& serialised, std::shared_ptr<const void> owner);

  std::string_view model() const;
  std::string_view version() const;
  const std::string& id() const;

  // Large raw tensors stay where they were received. Throws an InputError that names the field.
  wire::InferRequest decode() const;

 private:
  std::shared_ptr<inference::ModelInferRequest> message_;
  std::vector<Fragments> raw_contents_;
  std::shared_ptr<const void> raw_owner_;
};

// A ModelInferResponse, or if `streamed` a ModelStreamInferResponse. Throws InputError.
Pieces encode_reply(const Description& model, const wire::ReplyForm& form,
                    const std::vector<Tensor>& outputs, bool streamed);
Pieces encode_stream_error(const std::string& id, std::string_view message);

// A method that is not inference. `call` throws InputError, or else calls `done` once with the
// serialised reply as the answer's text.
struct PlainMethod {
  const char* path;
  bool is_probe;  // It needs no token.
  void (*call)(const api::Protocol& protocol, std::string_view request, bool forwarded,
               const api::Protocol::Done& done);
};
const std::vector<PlainMethod>& plain_methods();

// The serialised reply, as of now, to a request of the health service's Watch. Throws InputError.
std::string watched_health(const api::Protocol& protocol, std::string_view request);

}  // namespace cotenant::rpc
