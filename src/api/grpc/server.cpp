#include "api/grpc/server.h"

#include <absl/log/globals.h>
#include <grpcpp/alarm.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <climits>
#include <cstdlib>
#include <deque>
#include <mutex>

#include "api/grpc/messages.h"
#include "util/clock.h"
#include "util/text.h"
#include "wire/json_text.h"

namespace cotenant::rpc {
namespace {

using namespace std::chrono_literals;
using api::Answer;
using api::Code;
using api::Protocol;
using grpc::ByteBuffer;
using grpc::Status;
using grpc::StatusCode;
using Context = grpc::CallbackServerContext;
using BidiReactor = grpc::ServerBidiReactor<ByteBuffer, ByteBuffer>;

constexpr size_t kLongestStatus = 2000;  // Clients drop a call whose trailers are over 8 KiB.
constexpr size_t kMostUnansweredOnStream = 1024;
constexpr int kMostCallsOnConnection = 4096;
constexpr auto kWatchEvery = 100ms;
// For what has been written to reach its client before the connection is closed.
constexpr auto kGoodbye = 200ms;

struct Settings {
  Protocol& protocol;
  grpc_compression_level compression;
};

Status status_of(const Answer& answer) {
  const auto with = [&](StatusCode code) {
    return Status(code, wire::as_utf8(std::string_view(answer.text).substr(0, kLongestStatus)));
  };
  switch (answer.code) {
    case Code::kOk:
      return Status::OK;
    case Code::kInvalid:
      return with(StatusCode::INVALID_ARGUMENT);
    case Code::kForbidden:
      return with(StatusCode::PERMISSION_DENIED);
    case Code::kNotFound:
      return with(StatusCode::NOT_FOUND);
    case Code::kFailed:
      return with(StatusCode::INTERNAL);
    default:
      return with(StatusCode::UNAVAILABLE);
  }
}

Status needs_token() { return {StatusCode::UNAUTHENTICATED, api::kNeedsToken}; }

bool is_admitted(const Protocol& protocol, const Context& context) {
  if (protocol.access().token.empty()) return true;
  const auto found = context.client_metadata().find("authorization");
  return found != context.client_metadata().end() &&
         protocol.access().admits({found->second.data(), found->second.size()});
}

bool is_forwarded(const Context& context) {
  return context.client_metadata().contains(kForwardedHeader);
}

Time deadline_of(const Context& context) {
  const auto deadline = context.deadline();
  if (deadline == std::chrono::system_clock::time_point::max()) return kNever;
  return clock_now() + std::min<Duration>(deadline - std::chrono::system_clock::now(), kNever / 2);
}

// Calls `read` with the message's bytes. Throws InputError.
template <typename Read>
auto reading(const ByteBuffer& message, const Read& read) {
  ByteBuffer shared(message);
  grpc::ProtoBufferReader reader(&shared);
  if (!reader.status().ok()) throw InputError("the call has no message that can be read");
  return read(reader);
}

// Throws InputError.
InferMessage infer_message_in(const ByteBuffer& request) {
  const auto slices = std::make_shared<std::vector<grpc::Slice>>();
  if (!request.Dump(slices.get()).ok())
    throw InputError("the call has no message that can be read");
  Fragments fragments;
  fragments.reserve(slices->size());
  for (const grpc::Slice& slice : *slices) {
    fragments.emplace_back(reinterpret_cast<const char*>(slice.begin()), slice.size());
  }
  return {fragments, slices};
}

ByteBuffer buffer_of(const Pieces& pieces) {
  std::vector<grpc::Slice> slices;
  slices.reserve(2 * pieces.size());
  for (const Piece& piece : pieces) {
    slices.emplace_back(piece.bytes);
    if (piece.then.data.empty()) continue;
    slices.emplace_back(
        const_cast<char*>(piece.then.data.data()), piece.then.data.size(),
        [](void* kept) { delete static_cast<Tensor*>(kept); }, new Tensor(piece.then));
  }
  return {slices.data(), slices.size()};
}

ByteBuffer buffer_of(const std::string& bytes) {
  const grpc::Slice slice(bytes);
  return {&slice, 1};
}

class Unary : public grpc::ServerUnaryReactor {
 public:
  explicit Unary(Protocol& protocol) : hold_(protocol.hold()) {}
  void OnDone() override { delete this; }

 private:
  Protocol::Hold hold_;
};

// One inference, on a call of its own or on a stream. The context must live until `finish`.
class GrpcInfer : public api::InferCall {
 public:
  using Finish = std::function<void(const Answer& answer, ByteBuffer& reply)>;

  GrpcInfer(const Context& context, bool streamed, Finish finish)
      : context_(context), streamed_(streamed), finish_(std::move(finish)) {}

  static void start(const std::shared_ptr<GrpcInfer>& call, const Protocol& protocol,
                    const ByteBuffer& request) {
    const Time received = clock_now();
    std::optional<InferMessage> message;
    try {
      message = infer_message_in(request);
    } catch (const std::exception&) {
      call->fail(api::failure_of(std::current_exception()));
      return call->send();
    }
    call->message_ = &*message;
    if (call->streamed_) call->id_ = message->id();
    protocol.infer({message->model(), message->version(), is_forwarded(call->context_)}, received,
                   deadline_of(call->context_), call);
  }

  bool is_abandoned() override { return context_.IsCancelled(); }
  void send() override { finish_(answer_, reply_); }

 private:
  bool is_slow_to_decode() const override { return false; }
  wire::InferRequest decode(const Signature& /*signature*/) override { return message_->decode(); }
  void encode(const Description& model, const wire::ReplyForm& form,
              const std::vector<Tensor>& outputs) override {
    buffer_of(encode_reply(model, form, outputs, streamed_)).Swap(&reply_);
  }
  void fail(const Answer& answer) override {
    answer_ = answer;
    if (streamed_) buffer_of(encode_stream_error(id_, answer.text)).Swap(&reply_);
  }

  const Context& context_;
  bool streamed_;
  Finish finish_;
  const InferMessage* message_ = nullptr;  // Only until it is decoded.
  std::string id_;
  Answer answer_;
  ByteBuffer reply_;
};

void prepare_for_inference(const Settings& settings, Context& context) {
  if (settings.compression != GRPC_COMPRESS_LEVEL_NONE) {
    context.set_compression_level(settings.compression);
  }
}

void infer(const Settings& settings, Context& context, const ByteBuffer& request, ByteBuffer& reply,
           Unary& call) {
  prepare_for_inference(settings, context);
  const auto finish = [&context, &reply, &call](const Answer& answer, ByteBuffer& encoded) {
    if (answer.code == Code::kExpired && deadline_of(context) <= clock_now() + 1ms) {
      return call.Finish({StatusCode::DEADLINE_EXCEEDED, status_of(answer).error_message()});
    }
    // A client with a retry policy, as KServe's has, would otherwise multiply an overload.
    if (answer.code == Code::kShed || answer.code == Code::kExpired) {
      context.AddTrailingMetadata("grpc-retry-pushback-ms", "-1");
    }
    reply.Swap(&encoded);
    call.Finish(status_of(answer));
  };
  GrpcInfer::start(std::make_shared<GrpcInfer>(context, false, finish), settings.protocol, request);
}

void call_plain(const Method& method, const Protocol& protocol, const Context& context,
                const ByteBuffer& request, ByteBuffer& reply, Unary& call) {
  const Protocol::Done done = [&reply, &call](const Answer& answer) {
    if (answer.code == Code::kOk) buffer_of(answer.text).Swap(&reply);
    call.Finish(status_of(answer));
  };
  try {
    reading(request,
            [&](Input& input) { method.call(protocol, input, is_forwarded(context), done); });
  } catch (const std::exception&) {
    done(api::failure_of(std::current_exception()));
  }
}

// A stream that is refused before it begins.
class Refused : public BidiReactor {
 public:
  explicit Refused(Status status) { Finish(std::move(status)); }
  void OnDone() override { delete this; }
};

// Its requests run side by side, so that they can share batches, and are answered in order.
class InferStream : public BidiReactor {
 public:
  InferStream(const Settings& settings, Context& context)
      : protocol_(settings.protocol), context_(context) {
    prepare_for_inference(settings, context);
    advance([] {});
  }

  void OnReadDone(bool ok) override {
    if (ok) submit();
    advance([&] {
      reading_ = false;
      has_more_ = has_more_ && ok;
    });
  }

  void OnWriteDone(bool ok) override {
    advance([&] {
      writing_ = false;
      turns_.pop_front();
      is_broken_ = is_broken_ || !ok;
    });
  }

  void OnDone() override { delete this; }

 private:
  struct Turn {
    Protocol::Hold hold;
    bool is_ready = false;
    ByteBuffer reply;
  };

  void submit() {
    std::unique_lock lock(mutex_);
    Turn& turn = turns_.emplace_back();
    turn.hold = protocol_.hold();
    lock.unlock();
    const auto finish = [this, &turn](const Answer& /*answer*/, ByteBuffer& reply) {
      advance([&] {
        turn.reply.Swap(&reply);
        turn.is_ready = true;
      });
    };
    GrpcInfer::start(std::make_shared<GrpcInfer>(context_, true, finish), protocol_, request_);
    request_.Clear();
  }

  // Makes a change, and starts what it allows. The stream finishes only when nothing is under way,
  // so it outlives whatever was decided under the lock.
  template <typename Change>
  void advance(const Change& change) {
    std::unique_lock lock(mutex_);
    change();
    const auto next_is_ready = [&] { return !writing_ && !turns_.empty() && turns_[0].is_ready; };
    while (is_broken_ && next_is_ready()) turns_.pop_front();
    const ByteBuffer* write = next_is_ready() ? &turns_[0].reply : nullptr;
    const bool read =
        !reading_ && has_more_ && !is_broken_ && turns_.size() < kMostUnansweredOnStream;
    writing_ = writing_ || write != nullptr;
    reading_ = reading_ || read;
    const bool finish = !reading_ && turns_.empty();
    lock.unlock();
    if (write != nullptr) StartWrite(write);
    if (read) StartRead(&request_);
    if (finish) Finish(Status::OK);
  }

  Protocol& protocol_;
  Context& context_;
  ByteBuffer request_;

  std::mutex mutex_;
  std::deque<Turn> turns_;
  bool reading_ = false;
  bool writing_ = false;
  bool has_more_ = true;
  bool is_broken_ = false;
};

// Sends the health now, and again whenever it changes.
class HealthWatch : public BidiReactor {
 public:
  HealthWatch(const Protocol& protocol, const Context& context)
      : protocol_(protocol), context_(context) {
    StartRead(&buffer_);
  }

  void OnReadDone(bool ok) override {
    if (!ok) return Finish(Status::CANCELLED);
    try {
      subject_ = reading(buffer_, health_subject);
    } catch (const std::exception&) {
      return Finish(status_of(api::failure_of(std::current_exception())));
    }
    look();
  }
  void OnWriteDone(bool ok) override { ok ? look() : Finish(Status::CANCELLED); }
  void OnDone() override { delete this; }

 private:
  void look() {
    if (context_.IsCancelled()) return Finish(Status::CANCELLED);
    if (std::string reply = health_reply(protocol_, subject_); reply != last_) {
      last_ = std::move(reply);
      buffer_of(last_).Swap(&buffer_);
      return StartWrite(&buffer_);
    }
    alarm_.emplace().Set(std::chrono::system_clock::now() + kWatchEvery,
                         [this](bool /*fired*/) { look(); });
  }

  const Protocol& protocol_;
  const Context& context_;
  ByteBuffer buffer_;
  std::string subject_;
  std::string last_;
  std::optional<grpc::Alarm> alarm_;
};

// Methods on raw bytes, registered as generated code registers its own. A message that cannot be
// parsed then gets a clear refusal, and a reply's tensors are not copied.
class Methods : public grpc::Service {
 public:
  using Kind = grpc::internal::RpcMethod;
  using Handle = std::function<void(Context&, const ByteBuffer&, ByteBuffer&, Unary&)>;

  void add_unary(const char* path, Protocol& protocol, bool is_probe, const Handle& handle) {
    add(path, Kind::NORMAL_RPC,
        new grpc::internal::CallbackUnaryHandler<ByteBuffer, ByteBuffer>(
            [&protocol, is_probe, handle](Context* context, const ByteBuffer* request,
                                          ByteBuffer* reply) {
              auto* call = new Unary(protocol);
              if (is_probe || is_admitted(protocol, *context)) {
                handle(*context, *request, *reply, *call);
              } else {
                call->Finish(needs_token());
              }
              return call;
            }));
  }

  void add_stream(const char* path, std::function<BidiReactor*(Context*)> open) {
    add(path, Kind::BIDI_STREAMING,
        new grpc::internal::CallbackBidiHandler<ByteBuffer, ByteBuffer>(std::move(open)));
  }

 private:
  void add(const char* path, Kind::RpcType kind, grpc::internal::MethodHandler* handler) {
    AddMethod(new grpc::internal::RpcServiceMethod(path, kind, nullptr));
    MarkMethodRawCallback(count_++, handler);
  }

  int count_ = 0;
};

class OtherMethods : public grpc::CallbackGenericService {
 public:
  BidiReactor* CreateReactor(grpc::GenericCallbackServerContext* context) override {
    const std::string& path = context->method();
    const std::string refusal =
        api::unsupported_extension(path.substr(path.rfind('/') + 1))
            .value_or(fmt::format("there is no method '{:.200}'", printable(path)));
    return new Refused({StatusCode::UNIMPLEMENTED, refusal});
  }
};

grpc_compression_level level_named(const std::string& name) {
  if (name == "low") return GRPC_COMPRESS_LEVEL_LOW;
  if (name == "medium") return GRPC_COMPRESS_LEVEL_MED;
  return name == "high" ? GRPC_COMPRESS_LEVEL_HIGH : GRPC_COMPRESS_LEVEL_NONE;
}

std::shared_ptr<grpc::ServerCredentials> credentials_for(const std::optional<api::Tls>& tls) {
  if (!tls) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({tls->key.text, tls->certificate.text});
  return grpc::SslServerCredentials(options);
}

void set_limits(grpc::ServerBuilder& builder, const ServerConfig& limits) {
  const auto set = [&](const char* name, int value) { builder.AddChannelArgument(name, value); };
  const auto ms = [](Duration time) { return std::max(1, static_cast<int>(to_ms(time))); };
  builder.SetMaxReceiveMessageSize(static_cast<int>(std::min<uint64_t>(limits.max_body, INT_MAX)));
  set(GRPC_ARG_ALLOW_REUSEPORT, 0);
  set(GRPC_ARG_ENABLE_CHANNELZ, 0);
  set(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS, limits.max_connections);
  set(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMostCallsOnConnection);
  set(GRPC_ARG_MAX_CONNECTION_IDLE_MS, ms(limits.idle_timeout));
  set(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, ms(limits.transfer_timeout));
  // A peer that has stopped reading, or has vanished, does not answer a ping.
  set(GRPC_ARG_KEEPALIVE_TIME_MS, ms(limits.idle_timeout));
  set(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, ms(limits.transfer_timeout));
  // By default a client that pings more than once in five minutes is cut off.
  set(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  set(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 100);
}

}  // namespace

struct Server::State {
  Settings settings;
  Methods inference;
  Methods health;
  OtherMethods others;
  int port = 0;
  std::unique_ptr<grpc::Server> server;
};

Server::Server(Protocol& protocol, const std::string& address, const std::string& compression)
    : state_(new State{{protocol, level_named(compression)}}) {
  // The libraries would write a line of their own form for each stranger's bad handshake.
  if (std::getenv("GRPC_VERBOSITY") == nullptr) {
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  }
  const Settings& settings = state_->settings;
  // Reflection lists one service for each object.
  for (const Method& method : plain_methods()) {
    const bool of_health = std::string_view(method.path).starts_with("/grpc.health");
    (of_health ? state_->health : state_->inference)
        .add_unary(method.path, protocol, method.is_probe,
                   std::bind_front(call_plain, std::cref(method), std::cref(protocol)));
  }
  state_->inference.add_unary("/inference.GRPCInferenceService/ModelInfer", protocol, false,
                              std::bind_front(infer, std::cref(settings)));
  state_->inference.add_stream("/inference.GRPCInferenceService/ModelStreamInfer",
                               [&settings](Context* context) -> BidiReactor* {
                                 if (is_admitted(settings.protocol, *context)) {
                                   return new InferStream(settings, *context);
                                 }
                                 return new Refused(needs_token());
                               });
  state_->health.add_stream("/grpc.health.v1.Health/Watch", [&protocol](Context* context) {
    return new HealthWatch(protocol, *context);
  });

  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, credentials_for(protocol.access().tls), &state_->port);
  builder.RegisterService(&state_->inference).RegisterService(&state_->health);
  builder.RegisterCallbackGenericService(&state_->others);
  set_limits(builder, protocol.limits());
  state_->server = builder.BuildAndStart();
  if (!state_->server) throw std::runtime_error(fmt::format("gRPC cannot listen on {}", address));
}

Server::~Server() { state_->server->Shutdown(std::chrono::system_clock::now() + kGoodbye); }

int Server::port() const { return state_->port; }

}  // namespace cotenant::rpc
