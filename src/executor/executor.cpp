#include "executor/executor.h"

#include <atomic>

#include "util/mutex.h"

namespace cotenant {

uint64_t new_model_id() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

void throw_fault(Fault fault, const std::string& message) {
  if (fault == Fault::kRequest) throw InputError("{}", message);
  throw ExecutionError(fault, message);
}

std::vector<ModelResponse> Session::run_each(std::span<const ModelRequest> /*requests*/,
                                             const RunLimits& /*limits*/) const {
  throw ExecutionError(Fault::kModel, "its engine does not answer requests apart");
}

std::unique_ptr<StartedRun> Session::start(std::span<const Tensor> /*inputs*/,
                                           const std::vector<std::string>& /*outputs*/,
                                           int /*level*/) const {
  return nullptr;
}

GraphUse Session::capture(std::span<const Tensor> /*batch*/, std::span<const Tensor> /*check*/,
                          const std::vector<std::string>& /*outputs*/,
                          const RunLimits& /*limits*/) {
  return {};
}

ProofResult Session::prove_rows(const ProofQuery& /*query*/, const RunLimits& /*limits*/) const {
  return {.obstacle = "its graph cannot be read"};
}

RunResult Session::run_and_wait(std::span<const Tensor> inputs,
                                const std::vector<std::string>& outputs,
                                const RunLimits& limits) const {
  struct {
    Mutex mutex;
    Condition has_come;
    std::optional<RunResult> result GUARDED_BY(mutex);
  } awaited;
  run(inputs, outputs, limits, [&awaited](RunResult result) {
    const MutexLock lock(awaited.mutex);
    awaited.result = std::move(result);
    awaited.has_come.notify_one();
  });
  const MutexLock lock(awaited.mutex);
  while (!awaited.result) awaited.has_come.wait(awaited.mutex);
  if (awaited.result->fault) throw_fault(*awaited.result->fault, awaited.result->message);
  return *std::move(awaited.result);
}

}  // namespace cotenant
