#pragma once

#include <variant>

#include "executor/executor.h"
#include "executor/process/ipc/encoding.h"
#include "util/log.h"

// What the front process and a worker say to each other. Commands and notices go over the control
// socket. Requests and their replies go through the mailbox of a channel, which is one thread of
// the worker.
namespace cotenant::ipc {

// The worker's first argument. An upgrade may replace the program while a server runs, so change
// this with any message, or with the mailbox's layout.
inline constexpr const char* kProtocol = "protocol-3";

inline constexpr int kControlDescriptor = 3;  // The socket, in the worker.

struct Failure {
  Fault fault = Fault::kModel;
  std::string message;
};

// It carries the mailbox's descriptor, and then those that an OpenRequest needs.
struct AddChannel {
  uint64_t channel = 0;
  std::vector<int> cores;  // For its thread. Empty for any.
  bool background = false;
  int level = 0;  // As RunLimits::level.
};
struct CloseSession {
  uint64_t session = 0;
};
// The mailbox says whether the present request is to stop. This has the worker look.
struct CheckForStop {
  uint64_t channel = 0;
};
using Command = std::variant<AddChannel, CloseSession, CheckForStop>;

struct Ready {};
struct LogLine {
  log::Level level = log::Level::kInfo;
  std::string text;
};
struct ChannelRefused {
  uint64_t channel = 0;
  std::string reason;
};
struct GpuFault {
  std::string reason;
  bool is_foreign = false;
};
// The worker is of no more use, and waits to be ended.
struct InterpreterLost {
  std::string how;  // Such as "died of SIGSEGV".
};
// The worker has been told to exit, and needs up to kTimeToFinalize more for its models' own code.
struct Finalizing {};
inline constexpr Duration kTimeToFinalize = std::chrono::seconds(12);
// A Failure comes in place of Ready. The worker exits after that, and after a GpuFault.
using Notice =
    std::variant<Ready, Failure, LogLine, ChannelRefused, GpuFault, InterpreterLost, Finalizing>;

// The file's paths stand for its channel's descriptors: the model, any external data, and then the
// operator libraries. The reply is a SessionInfo.
struct OpenRequest {
  uint64_t session = 0;
  ModelFile file;
  StreamSlot slot;
  int padded_rows = 0;
  bool shares_weights = false;
  int planned_streams = 0;
};

enum class RunKind { kRun, kTimedRun, kWarm, kWarmPadded };
struct RunHeader {
  uint64_t session = 0;
  RunKind kind = RunKind::kRun;
  bool ends_warming = false;
  int level = -1;  // As cotenant_host::level returns it.
};
struct RunRequest {
  RunHeader header;
  std::vector<std::string> outputs;
  std::vector<Tensor> inputs;
};
struct RunReply {
  std::vector<Tensor> outputs;  // None after warming.
  Duration cpu_time{0};
  Duration launch_time{0};
  bool was_replayed = false;
};

// For Session::run_each().
struct EachRequest {
  RunHeader header;
  std::vector<ModelRequest> requests;
};
struct EachReply {
  std::vector<ModelResponse> responses;
};

// Before its reply, such a run may send lists of ModelCall. Each gets a response to every call, or
// one reason why all fail.
inline constexpr size_t kMostCalls = 1 << 16;
using CallAnswers = std::variant<std::string, std::vector<ModelResponse>>;

// The reply is a GraphUse.
struct CaptureRequest {
  uint64_t session = 0;
  std::vector<std::string> outputs;
  std::vector<Tensor> inputs;
  std::vector<Tensor> check;
};

// The reply is a ProofResult.
struct ProofRequest {
  uint64_t session = 0;
  ProofQuery query;
};

struct MemoryRequest {
  bool trims = false;
};
struct MemoryReply {
  uint64_t bytes = 0;
};

struct GpuCheckRequest {};
struct GpuCheckReply {
  std::string problem;
};

using Request = std::variant<RunRequest, OpenRequest, MemoryRequest, GpuCheckRequest, ProofRequest,
                             CaptureRequest, EachRequest>;
using Reply = std::variant<Failure, RunReply, SessionInfo, MemoryReply, GpuCheckReply, ProofResult,
                           GraphUse, EachReply>;

std::string encode(const Command& command);
std::string encode(const Notice& notice);

// These return the length. The last two write a RunRequest or an EachRequest without making one.
size_t encode(const Request& request, const Grow& grow);
size_t encode(const Reply& reply, const Grow& grow);
size_t encode(const std::vector<ModelCall>& calls, const Grow& grow);
size_t encode(const CallAnswers& answers, const Grow& grow);
size_t encode_run(const RunHeader& header, const std::vector<std::string>& outputs,
                  std::span<const Tensor> inputs, const Grow& grow);
size_t encode_each(const RunHeader& header, std::span<const ModelRequest> requests,
                   const Grow& grow);

// These throw MalformedMessage. Tensors point into `bytes`, which `owner` keeps alive.
Command decode_command(std::string_view bytes);
Notice decode_notice(std::string_view bytes);
Request decode_request(std::string_view bytes);
Reply decode_reply(std::string_view bytes, std::shared_ptr<const void> owner);
std::vector<ModelCall> decode_calls(std::string_view bytes, std::shared_ptr<const void> owner);
CallAnswers decode_answers(std::string_view bytes);

}  // namespace cotenant::ipc
