#include "executor/process/ipc/messages.h"

namespace cotenant::ipc {

#define COTENANT_RANGE(Enumeration, first, last) \
  template <>                                    \
  struct Range<Enumeration> {                    \
    static constexpr Enumeration kFirst = first; \
    static constexpr Enumeration kLast = last;   \
  }

// Only the front process may say that a run timed out, or that a worker is gone.
COTENANT_RANGE(Fault, Fault::kRequest, Fault::kCancelled);
// A declaration need not state a type.
COTENANT_RANGE(DataType, static_cast<DataType>(0), DataType::kBf16);
COTENANT_RANGE(RunKind, RunKind::kRun, RunKind::kWarmPadded);
COTENANT_RANGE(log::Level, log::Level::kInfo, log::Level::kError);

#define COTENANT_FIELDS(Structure, ...)                       \
  template <>                                                 \
  struct Fields<Structure> {                                  \
    static auto of(auto& v) { return std::tie(__VA_ARGS__); } \
  }

COTENANT_FIELDS(TensorSpec, v.name, v.type, v.shape, v.any_rank, v.optional, v.most_rows);
COTENANT_FIELDS(Signature, v.inputs, v.outputs);
COTENANT_FIELDS(StreamSlot, v.cores, v.gpu, v.first_unit, v.units, v.stream, v.own_worker);
COTENANT_FIELDS(ModelFile, v.id, v.path, v.source, v.external_data, v.operator_libraries, v.options,
                v.library_sources, v.declared, v.sampled, v.fixed_batch, v.skips_analysis,
                v.precision, v.channels_last, v.context, v.preparation);
COTENANT_FIELDS(IndexRange, v.input, v.least, v.most, v.table);
COTENANT_FIELDS(ProofQuery, v.inputs, v.outputs, v.fixed_rows);
COTENANT_FIELDS(ProofRequest, v.session, v.query);
COTENANT_FIELDS(ProofResult, v.obstacle, v.rows_interact, v.symbols);
COTENANT_FIELDS(SessionInfo, v.signature, v.dropped_outputs, v.index_ranges, v.runs_need_analysis,
                v.examples, v.engine_identity, v.is_warm, v.completed_config);
COTENANT_FIELDS(Failure, v.fault, v.message);
COTENANT_FIELDS(AddChannel, v.channel, v.cores, v.background, v.level);
COTENANT_FIELDS(CloseSession, v.session);
COTENANT_FIELDS(CheckForStop, v.channel);
COTENANT_FIELDS(LogLine, v.level, v.text);
COTENANT_FIELDS(ChannelRefused, v.channel, v.reason);
COTENANT_FIELDS(GpuFault, v.reason, v.is_foreign);
COTENANT_FIELDS(InterpreterLost, v.how);
COTENANT_FIELDS(OpenRequest, v.session, v.file, v.slot, v.padded_rows, v.shares_weights,
                v.planned_streams);
COTENANT_FIELDS(RunHeader, v.session, v.kind, v.ends_warming, v.level);
COTENANT_FIELDS(RunRequest, v.header, v.outputs, v.inputs);
COTENANT_FIELDS(RunReply, v.outputs, v.cpu_time, v.launch_time, v.was_replayed);
COTENANT_FIELDS(ModelRequest, v.inputs, v.outputs, v.id, v.parameters);
COTENANT_FIELDS(ModelResponse, v.code, v.error, v.outputs, v.parameters);
COTENANT_FIELDS(ModelCall, v.model, v.version, v.timeout_us, v.asks_readiness, v.request);
COTENANT_FIELDS(EachRequest, v.header, v.requests);
COTENANT_FIELDS(EachReply, v.responses);
COTENANT_FIELDS(CaptureRequest, v.session, v.outputs, v.inputs, v.check);
COTENANT_FIELDS(GraphUse, v.shapes, v.captured, v.obstacle, v.eager_launch_time);
COTENANT_FIELDS(MemoryRequest, v.trims);
COTENANT_FIELDS(MemoryReply, v.bytes);
COTENANT_FIELDS(GpuCheckReply, v.problem);

#undef COTENANT_RANGE
#undef COTENANT_FIELDS

namespace {

template <typename... Values>
size_t encode_all(const Grow& grow, const Values&... values) {
  Encoder encoder(grow);
  (encoder.put(values), ...);
  return encoder.size();
}

template <typename Message>
std::string encode_to_string(const Message& message) {
  std::string bytes;
  const Grow grow = [&](size_t size) {
    bytes.resize(size);
    return std::span(bytes);
  };
  encode_all(grow, message);
  return bytes;
}

template <typename Message>
Message decode(std::string_view bytes, std::shared_ptr<const void> owner = nullptr) {
  Decoder decoder(bytes, std::move(owner));
  Message message;
  decoder.get(message);
  if (!decoder.is_at_end()) throw MalformedMessage("it goes on past its end");
  return message;
}

void check_info(const SessionInfo& info) {
  const Signature& signature = info.signature;
  for (const auto* specs : {&signature.inputs, &signature.outputs, &info.examples}) {
    if (std::ranges::count(*specs, static_cast<DataType>(0), &TensorSpec::type) > 0) {
      throw MalformedMessage("a tensor has no type");
    }
  }
}

}  // namespace

std::string encode(const Command& command) { return encode_to_string(command); }
std::string encode(const Notice& notice) { return encode_to_string(notice); }
size_t encode(const Request& request, const Grow& grow) { return encode_all(grow, request); }
size_t encode(const Reply& reply, const Grow& grow) { return encode_all(grow, reply); }
size_t encode(const CallAnswers& answers, const Grow& grow) { return encode_all(grow, answers); }

size_t encode(const std::vector<ModelCall>& calls, const Grow& grow) {
  return encode_all(grow, calls);
}

size_t encode_run(const RunHeader& header, const std::vector<std::string>& outputs,
                  std::span<const Tensor> inputs, const Grow& grow) {
  constexpr size_t kIndex = 0;
  static_assert(std::is_same_v<std::variant_alternative_t<kIndex, Request>, RunRequest>);
  return encode_all(grow, kIndex, header, outputs, inputs);
}

size_t encode_each(const RunHeader& header, std::span<const ModelRequest> requests,
                   const Grow& grow) {
  constexpr size_t kIndex = 6;
  static_assert(std::is_same_v<std::variant_alternative_t<kIndex, Request>, EachRequest>);
  return encode_all(grow, kIndex, header, requests);
}

Command decode_command(std::string_view bytes) { return decode<Command>(bytes); }
Notice decode_notice(std::string_view bytes) { return decode<Notice>(bytes); }
Request decode_request(std::string_view bytes) { return decode<Request>(bytes); }
CallAnswers decode_answers(std::string_view bytes) { return decode<CallAnswers>(bytes); }

std::vector<ModelCall> decode_calls(std::string_view bytes, std::shared_ptr<const void> owner) {
  auto calls = decode<std::vector<ModelCall>>(bytes, std::move(owner));
  if (calls.size() > kMostCalls) throw MalformedMessage("it makes too many calls at once");
  return calls;
}

Reply decode_reply(std::string_view bytes, std::shared_ptr<const void> owner) {
  auto reply = decode<Reply>(bytes, std::move(owner));
  if (const auto* info = std::get_if<SessionInfo>(&reply)) check_info(*info);
  return reply;
}

}  // namespace cotenant::ipc
