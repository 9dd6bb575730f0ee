#pragma once

#include "executor/process/channel_pool.h"

namespace cotenant {

// A model that is open in a worker. Its runs block, and call their completion before they return.
class WorkerSession : public Session {
 public:
  // Opens it, and throws as throw_fault() does. `channels` are those of the slot.
  WorkerSession(std::shared_ptr<WorkerConnection> worker, std::shared_ptr<ChannelPool> channels,
                const ModelFile& file, const StreamSlot& slot, const SessionOptions& options);
  ~WorkerSession() override;
  WorkerSession(const WorkerSession&) = delete;
  WorkerSession& operator=(const WorkerSession&) = delete;

  const SessionInfo& info() const override { return info_; }
  bool is_on_gpu() const override { return is_on_gpu_; }
  void warm(std::span<const std::vector<Tensor>> batches, const std::vector<std::string>& outputs,
            bool pads, const RunLimits& limits) override;
  GraphUse capture(std::span<const Tensor> batch, std::span<const Tensor> check,
                   const std::vector<std::string>& outputs, const RunLimits& limits) override;
  void run(std::span<const Tensor> inputs, const std::vector<std::string>& outputs,
           const RunLimits& limits, Done done) const override;
  std::vector<ModelResponse> run_each(std::span<const ModelRequest> requests,
                                      const RunLimits& limits) const override;
  std::unique_ptr<StartedRun> start(std::span<const Tensor> inputs,
                                    const std::vector<std::string>& outputs,
                                    int level) const override;
  ProofResult prove_rows(const ProofQuery& query, const RunLimits& limits) const override;

 private:
  void open(const ModelFile& file, const StreamSlot& slot, const SessionOptions& options);
  ipc::RunHeader header_for(const RunLimits& limits) const;
  RunResult run_on(WorkerChannel& channel, const ipc::RunHeader& header,
                   std::span<const Tensor> inputs, const std::vector<std::string>& outputs,
                   const RunLimits& limits) const;

  std::shared_ptr<WorkerConnection> worker_;
  std::shared_ptr<ChannelPool> channels_;
  uint64_t number_;
  uint64_t model_;
  std::vector<int> cores_;
  bool is_on_gpu_;
  bool background_;
  bool is_timed_;
  SessionInfo info_;
};

}  // namespace cotenant
