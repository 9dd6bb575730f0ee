#include "api/grpc/messages.h"

#include <google/protobuf/io/coded_stream.h>
#include <grpc_service.pb.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <utility>

#include "api/grpc/fields.h"
#include "api/grpc/parsing.h"
#include "codecs/json_text.h"
#include "codecs/parameters.h"
#include "codecs/raw_data.h"
#include "util/text.h"

namespace cotenant::rpc {
namespace {

using namespace inference;

// Below this, a copy is cheaper than a piece of its own.
constexpr size_t kCopiedBytes = 4 << 10;

// The list that holds elements of this type, and its name.
template <typename Element>
auto list_for(const InferTensorContents& contents) {
  if constexpr (std::is_same_v<Element, bool>) {
    return std::pair(&contents.bool_contents(), "bool_contents");
  } else if constexpr (std::is_same_v<Element, float>) {
    return std::pair(&contents.fp32_contents(), "fp32_contents");
  } else if constexpr (std::is_same_v<Element, double>) {
    return std::pair(&contents.fp64_contents(), "fp64_contents");
  } else if constexpr (std::is_same_v<Element, int64_t>) {
    return std::pair(&contents.int64_contents(), "int64_contents");
  } else if constexpr (std::is_same_v<Element, uint64_t>) {
    return std::pair(&contents.uint64_contents(), "uint64_contents");
  } else if constexpr (std::is_signed_v<Element>) {
    return std::pair(&contents.int_contents(), "int_contents");
  } else {
    return std::pair(&contents.uint_contents(), "uint_contents");
  }
}

size_t count_all(const InferTensorContents& all) {
  return size_t{0} + all.bool_contents_size() + all.int_contents_size() +
         all.int64_contents_size() + all.uint_contents_size() + all.uint64_contents_size() +
         all.fp32_contents_size() + all.fp64_contents_size() + all.bytes_contents_size();
}

void read_contents(Tensor& tensor, const InferTensorContents& contents, const std::string& owner,
                   const std::shared_ptr<const void>& message) {
  const auto check_count = [&](size_t count, const char* list) {
    if (count != count_all(contents)) {
      throw InputError("{}.contents: the elements of {} go in {}", owner, name_of(tensor.type),
                       list);
    }
    if (count == tensor.elements()) return;
    throw InputError("{}.contents.{}: has {} elements, and shape {} needs {}", owner, list, count,
                     format_shape(tensor.shape), tensor.elements());
  };
  const auto keep = [&](std::string data) {
    tensor = Tensor::owning(tensor.name, tensor.type, tensor.shape, std::move(data));
  };
  if (tensor.type == DataType::kBytes) {
    check_count(contents.bytes_contents_size(), "bytes_contents");
    std::string data;
    for (const std::string& element : contents.bytes_contents())
      append_bytes_element(data, element);
    return keep(std::move(data));
  }
  with_element_type(tensor.type, [&]<typename Element>(Element) {
    if constexpr (sizeof(Element) == 2 && !std::is_integral_v<Element>) {
      if (tensor.elements() == 0) return keep("");
      throw InputError("{}.contents: {} can only be sent in raw_input_contents", owner,
                       name_of(tensor.type));
    } else {
      const auto [list, name] = list_for<Element>(contents);
      check_count(list->size(), name);
      if (list->empty()) return keep("");
      if constexpr (sizeof(Element) == sizeof *list->data()) {
        tensor.data = {reinterpret_cast<const char*>(list->data()), list->size() * sizeof(Element)};
        tensor.owner = message;
      } else {
        std::string data(list->size() * sizeof(Element), '\0');
        for (int i = 0; i < list->size(); ++i) {
          if (!std::in_range<Element>(list->Get(i))) {
            throw InputError("{}.contents.{}: element {} is {}, which is not a value of {}", owner,
                             name, i, list->Get(i), name_of(tensor.type));
          }
          const auto element = static_cast<Element>(list->Get(i));
          std::memcpy(&data[i * sizeof element], &element, sizeof element);
        }
        keep(std::move(data));
      }
    }
  });
}

// What goes before a field of bytes, or of a message, that has this number and size.
void append_field_start(std::string& out, int number, size_t size) {
  constexpr int kDelimited = 2;
  uint8_t start[16] = {static_cast<uint8_t>(number << 3 | kDelimited)};
  out.append(start, google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(size, start + 1));
}

void write_parameter(const codecs::Parameter& value, InferParameter& out) {
  if (const auto* flag = std::get_if<bool>(&value)) out.set_bool_param(*flag);
  if (const auto* number = std::get_if<int64_t>(&value)) out.set_int64_param(*number);
  if (const auto* real = std::get_if<double>(&value)) out.set_double_param(*real);
  if (const auto* text = std::get_if<std::string_view>(&value)) out.set_string_param(*text);
  if (const auto* count = std::get_if<uint64_t>(&value)) {
    std::in_range<int64_t>(*count) ? out.set_int64_param(static_cast<int64_t>(*count))
                                   : out.set_uint64_param(*count);
  }
}

// perf_analyzer counts a streamed request as over when it sees this.
void mark_final(ModelInferResponse& reply) {
  (*reply.mutable_parameters())["triton_final_response"].set_bool_param(true);
}

}  // namespace

size_t bytes_in(const Pieces& message) {
  size_t size = 0;
  for (const Piece& piece : message) size += piece.bytes.size() + piece.then.data.size();
  return size;
}

InferMessage::InferMessage(const Fragments& serialised, std::shared_ptr<const void> owner)
    : message_(std::make_shared<ModelInferRequest>()) {
  std::optional<SplitMessage> split;
  if (size_of(serialised) > kCopiedBytes) {
    split = split_off_field(serialised, ModelInferRequest::kRawInputContentsFieldNumber);
  }
  check_parsed(message_->ParseFromString(split ? std::move(split->rest) : joined(serialised)),
               *message_);
  if (split) {
    raw_contents_ = std::move(split->values);
    raw_owner_ = std::move(owner);
    return;
  }
  if (std::cmp_greater(message_->raw_input_contents_size(), kMostValues)) {
    throw InputError("raw_input_contents: there are more than {} entries", kMostValues);
  }
  for (const std::string& raw : message_->raw_input_contents()) raw_contents_.push_back({raw});
  raw_owner_ = message_;
}

std::string_view InferMessage::model() const { return message_->model_name(); }
std::string_view InferMessage::version() const { return message_->model_version(); }
const std::string& InferMessage::id() const { return message_->id(); }

codecs::InferRequest InferMessage::decode() const {
  const ModelInferRequest& message = *message_;
  codecs::InferRequest request{.reply = {.id = message.id()}};
  for (const auto& [key, value] : message.parameters()) {
    codecs::set_parameter(request, key, parameter_of(value));
  }
  for (const auto& output : message.outputs()) {
    codecs::OutputForm& form = request.reply.forms.emplace_back();
    for (const auto& [key, value] : output.parameters()) {
      codecs::set_parameter(form, fmt::format("outputs[{}]", request.reply.outputs.size()), key,
                            parameter_of(value));
    }
    request.reply.outputs.push_back(output.name());
  }
  const int raw_count = static_cast<int>(raw_contents_.size());
  for (int i = 0; i < message.inputs_size(); ++i) {
    const auto& input = message.inputs(i);
    const std::string owner = fmt::format("inputs[{}] ('{:.200}')", i, input.name());
    Tensor tensor{input.name(), codecs::read_type(input.datatype(), owner),
                  Shape(input.shape().begin(), input.shape().end())};
    codecs::check_shape(tensor.shape, owner + ".shape");
    for (const auto& [key, value] : input.parameters()) codecs::check_tensor_parameter(owner, key);
    if (raw_count == 0) {
      read_contents(tensor, input.contents(), owner, message_);
    } else if (count_all(input.contents()) > 0) {
      throw InputError("{}.contents: give either these or raw_input_contents, for all inputs",
                       owner);
    } else if (raw_count == message.inputs_size()) {
      codecs::adopt_raw_data(tensor, raw_contents_[i], raw_owner_,
                             "raw_input_contents of " + owner);
    }
    request.inputs.push_back(std::move(tensor));
  }
  if (raw_count == 0 || raw_count == message.inputs_size()) return request;
  throw InputError("raw_input_contents: has {} entries, and there are {} inputs", raw_count,
                   message.inputs_size());
}

Pieces encode_reply(const Description& model, const codecs::ReplyForm& form,
                    const std::vector<Tensor>& outputs, bool streamed) {
  ModelInferResponse reply;
  reply.set_model_name(model.spec.name);
  reply.set_model_version(std::to_string(model.version));
  reply.set_id(form.id.value_or(""));
  if (!form.parameters.empty()) {
    codecs::for_each_parameter(form.parameters, [&](std::string_view key, const auto& value) {
      write_parameter(value, (*reply.mutable_parameters())[std::string(key)]);
    });
  }
  if (streamed) mark_final(reply);
  for (const Tensor& tensor : outputs) {
    auto& output = *reply.add_outputs();
    output.set_name(tensor.name);
    output.set_datatype(name_of(tensor.type));
    output.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
  }
  // A message is its fields one after another, so the raw contents can follow the rest.
  Pieces pieces(1);
  pieces[0].bytes = reply.SerializeAsString();
  for (const Tensor& tensor : outputs) {
    append_field_start(pieces.back().bytes, ModelInferResponse::kRawOutputContentsFieldNumber,
                       tensor.data.size());
    if (tensor.data.size() <= kCopiedBytes) {
      pieces.back().bytes += tensor.data;
    } else {
      pieces.back().then = tensor;
      pieces.emplace_back();
    }
  }
  const size_t size = bytes_in(pieces);
  if (size > INT_MAX - kCopiedBytes) {
    throw InputError("the outputs are {}, and gRPC carries at most 2 GiB; ask over HTTP",
                     format_bytes(size));
  }
  if (streamed) {
    std::string start;
    append_field_start(start, ModelStreamInferResponse::kInferResponseFieldNumber, size);
    pieces[0].bytes.insert(0, start);
  }
  return pieces;
}

Pieces encode_stream_error(const std::string& id, std::string_view message) {
  ModelStreamInferResponse reply;
  reply.set_error_message(codecs::as_utf8(message));
  reply.mutable_infer_response()->set_id(id);
  mark_final(*reply.mutable_infer_response());
  return {Piece{reply.SerializeAsString()}};
}

}  // namespace cotenant::rpc
