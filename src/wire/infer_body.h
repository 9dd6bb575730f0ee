#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensor/tensor.h"

// The bodies of the Open Inference Protocol's infer route over HTTP: JSON, optionally followed by
// binary tensors.
namespace cotenant::wire {

// The header that gives the length of the JSON.
inline constexpr const char* kJsonLengthHeader = "Inference-Header-Content-Length";

// Room for a request's body. It is placed so that the first binary tensor is aligned and can be
// run where it lies, and has the slack past its end that the JSON parser reads into.
class BodyBuffer {
 public:
  BodyBuffer() = default;
  BodyBuffer(size_t size, size_t json_length);

  char* data() const { return data_; }
  std::string_view view() const { return {data_, size_}; }
  const std::shared_ptr<char[]>& owner() const { return block_; }

 private:
  std::shared_ptr<char[]> block_;
  char* data_ = nullptr;
  size_t size_ = 0;
};

// How the client wants its reply.
struct ReplyForm {
  std::optional<std::string> id;
  bool binary_by_default = false;
  std::vector<std::string> outputs;  // Empty means all.
  std::vector<bool> binary;          // For each of those.
};

struct InferRequest {
  std::vector<Tensor> inputs;
  ReplyForm reply;
};

// Throws an InputError that names the field. With a `json_length` of 0 the body is the raw data of
// the model's one input.
InferRequest decode_request(const BodyBuffer& body, std::optional<size_t> json_length,
                            const Signature& model);

struct EncodedBody {
  std::string json;
  std::vector<Tensor> binary;  // Their data follows the JSON, in this order.
};

EncodedBody encode_reply(const std::string& model, const ReplyForm& form,
                         const std::vector<Tensor>& outputs);

// For a client. With `binary`, it asks for binary outputs too.
EncodedBody encode_request(const std::vector<Tensor>& inputs, bool binary);

}  // namespace cotenant::wire
