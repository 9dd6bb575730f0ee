#include "api/grpc/methods.h"

#include "api/grpc/fields.h"
#include "api/grpc/plain_methods.h"
#include "api/grpc/reflection.h"
#include "util/clock.h"
#include "util/text.h"

namespace cotenant::rpc {
namespace {

using namespace std::chrono_literals;
using api::Answer;
using api::Code;
using api::Protocol;
using Kind = Method::Kind;

constexpr size_t kLongestPath = 200;  // That an error repeats.

constexpr size_t kMostParsedInline = 256 << 10;
constexpr size_t kPlainBytesPerByte = 16;  // What parsing any message but inference's may take.

// One inference, on a call of its own or on a stream.
class Inference : public api::InferCall {
 public:
  Inference(const Protocol& protocol, Bytes request, std::shared_ptr<Caller> caller, bool streamed)
      : InferCall(protocol, caller->memory()),
        caller_(std::move(caller)),
        streamed_(streamed),
        request_(std::move(request)),
        wire_bytes_(size_of(request_.fragments)) {}

  static void start(bool streamed, const Protocol& protocol, Bytes request,
                    const std::shared_ptr<Caller>& caller) {
    const auto call = std::make_shared<Inference>(protocol, std::move(request), caller, streamed);
    const auto refuse = [call, &protocol](const std::exception_ptr& error) {
      const Answer answer = protocol.count_failure(error);
      protocol.count_early_refusal(call->caller_->memory(), answer.code);
      call->release_request();
      call->fail(answer);
      call->send();
    };
    protocol.steps().run(
        caller->memory(), call->parsing_cost(), [call, &protocol] { call->parse(protocol); },
        refuse);
  }

  bool is_abandoned() override { return caller_->has_left(); }

 private:
  size_t parsing_cost() {
    if (wire_bytes_ <= kTinyMessage) return 0;
    const size_t parsed = parsed_request_size(request_.fragments, kMostParsedInline);
    if (parsed > kMostParsedInline) return std::max(wire_bytes_, api::Steps::kInlineCost + 1);
    parsed_bytes_ = parsed;
    return 0;
  }

  void parse(const Protocol& protocol) {
    if (!parsed_bytes_ && wire_bytes_ > kTinyMessage) {
      if (caller_->has_left()) return caller_->answer({{StatusCode::kUnavailable}});
      parsed_bytes_ = parsed_request_size(request_.fragments, protocol.budget().use().budget);
    }
    if (wire_bytes_ > kTinyMessage) caller_->memory().reserve(request_bytes());
    message_.emplace(request_.fragments, request_.owner);
    request_ = {};
    if (streamed_) id_ = message_->id();
    protocol.infer({message_->model(), message_->version(), caller_->forwarded}, caller_->received,
                   caller_->deadline, shared_from_this());
  }

  size_t request_bytes() const override { return wire_bytes_ + parsed_bytes_.value_or(0); }
  size_t decoding_cost() const override {
    return request_bytes() / api::Steps::kBytesCheckedPerCost;
  }
  size_t encoding_cost(const codecs::ReplyForm& /*form*/,
                       const std::vector<Tensor>& /*outputs*/) const override {
    return 0;  // The outputs are sent from where they lie.
  }

  codecs::InferRequest decode(const Signature& /*signature*/,
                              const codecs::Meter& /*meter*/) override {
    return message_->decode();
  }
  size_t encode(const Description& model, const codecs::ReplyForm& form,
                const std::vector<Tensor>& outputs, const codecs::Meter& /*meter*/) override {
    reply_.message = encode_reply(model, form, outputs, streamed_);
    return bytes_in(reply_.message);
  }

  // The tensors keep the message, or else are as large as it was.
  size_t release_request() override {
    request_ = {};
    message_.reset();
    return 0;
  }

  void send() override { caller_->answer(std::move(reply_)); }

  void fail(const Answer& answer) override {
    if (streamed_) {
      reply_.message = encode_stream_error(id_, answer.text);
      return;
    }
    reply_.status = status_of(answer);
    if (answer.code == Code::kExpired && caller_->deadline <= clock_now() + 1ms) {
      reply_.status.code = StatusCode::kDeadlineExceeded;
    }
  }

  std::shared_ptr<Caller> caller_;
  bool streamed_;
  Bytes request_;  // Until it is parsed.
  size_t wire_bytes_;
  std::optional<size_t> parsed_bytes_;
  std::optional<InferMessage> message_;  // Until it is decoded.
  std::string id_;
  Reply reply_;
};

Reply reply_of(std::string message) { return {.message = {Piece{std::move(message)}}}; }

void call_plain(const PlainMethod& method, const Protocol& protocol, const Bytes& request,
                const std::shared_ptr<Caller>& caller) {
  const bool is_charged = method.kind != PlainMethod::Kind::kProbe;
  const auto refuse = [caller, &protocol](const std::exception_ptr& error) {
    caller->answer({status_of(protocol.count_failure(error))});
  };
  const Protocol::Done done = [caller, refuse, is_charged](Answer answer) {
    if (answer.code != Code::kOk) return caller->answer({status_of(answer)});
    try {
      if (is_charged) caller->memory().reserve(answer.text.size());
    } catch (const OverBudget&) {
      return refuse(std::current_exception());
    }
    caller->memory().shrink_to(answer.text.size());
    caller->answer(reply_of(std::move(answer.text)));
  };
  const size_t size = size_of(request.fragments);
  const auto step = [&method, &protocol, request, caller, done, is_charged, size] {
    if (caller->has_left()) return caller->answer({{StatusCode::kUnavailable}});
    if (is_charged) caller->memory().reserve(kPlainBytesPerByte * size);
    method.call(protocol, joined(request.fragments), *caller, done);
  };
  size_t cost = size;
  if (method.kind == PlainMethod::Kind::kPage && cost <= api::Steps::kInlineCost) {
    caller->memory().set_account(MemoryBudget::kPages);
    cost = api::Steps::kMediumCost;
  }
  protocol.steps().run(caller->memory(), cost, step, refuse);
}

void call_watch(const Protocol& protocol, const Bytes& request,
                const std::shared_ptr<Caller>& caller) {
  caller->answer(reply_of(watched_health(protocol, joined(request.fragments))));
}

void call_reflection(const Protocol& /*protocol*/, const Bytes& request,
                     const std::shared_ptr<Caller>& caller) {
  caller->answer(reply_of(reflect(joined(request.fragments))));
}

std::vector<Method> all_methods() {
  std::vector<Method> methods = {{.path = "/inference.GRPCInferenceService/ModelInfer",
                                  .is_inference = true,
                                  .call = std::bind_front(Inference::start, false)},
                                 {.path = "/inference.GRPCInferenceService/ModelStreamInfer",
                                  .kind = Kind::kStream,
                                  .is_inference = true,
                                  .call = std::bind_front(Inference::start, true)},
                                 {.path = "/grpc.health.v1.Health/Watch",
                                  .kind = Kind::kWatch,
                                  .needs_token = false,
                                  .call = call_watch}};
  for (const PlainMethod& plain : plain_methods()) {
    methods.push_back({.path = plain.path,
                       .needs_token = plain.kind != PlainMethod::Kind::kProbe,
                       .changes_models = plain.kind == PlainMethod::Kind::kChange,
                       .call = std::bind_front(call_plain, std::cref(plain))});
  }
  for (const char* version : {"v1", "v1alpha"}) {
    methods.push_back(
        {.path = fmt::format("/grpc.reflection.{}.ServerReflection/ServerReflectionInfo", version),
         .kind = Kind::kStream,
         .needs_token = false,
         .most_unanswered = 1,  // A reply is hundreds of times the size of its request.
         .call = call_reflection});
  }
  return methods;
}

}  // namespace

const Method* find_method(std::string_view path) {
  static const std::vector<Method> kMethods = all_methods();
  const auto found = std::ranges::find(kMethods, path, &Method::path);
  return found == kMethods.end() ? nullptr : &*found;
}

Status refusal_of_method(std::string_view path) {
  path = path.substr(0, kLongestPath);
  return {StatusCode::kUnimplemented,
          api::unsupported_extension(path.substr(path.rfind('/') + 1))
              .value_or(fmt::format("there is no method '{}'", printable(path)))};
}

Status status_of(const Answer& answer) {
  if (answer.model_code != 0) return {static_cast<StatusCode>(answer.model_code), answer.text};
  switch (answer.code) {
    case Code::kOk:
      return {};
    case Code::kInvalid:
      return {StatusCode::kInvalidArgument, answer.text};
    case Code::kForbidden:
      return {StatusCode::kPermissionDenied, answer.text};
    case Code::kNotFound:
      return {StatusCode::kNotFound, answer.text};
    case Code::kOverBudget:
    case Code::kTooLarge:
      return {StatusCode::kResourceExhausted, answer.text, true};
    case Code::kFailed:
      return {StatusCode::kInternal, answer.text};
    default:
      // A client with a retry policy, as KServe's has, would otherwise multiply an overload.
      return {StatusCode::kUnavailable, answer.text, answer.code != Code::kUnavailable};
  }
}

}  // namespace cotenant::rpc
