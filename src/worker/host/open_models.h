#pragma once

#include <atomic>
#include <map>
#include <stop_token>

#include "executor/process/ipc/messages.h"
#include "worker/host/model_files.h"
#include "worker/sessions/prepared_session.h"

namespace cotenant {

// The sessions that the front process has opened, and the engine's sessions behind them. On cores,
// slots share one, and so the weights, where their helper threads are the same or they have none.
// On a GPU, and for a model that is code, each slot has its own. Thread-safe.
class OpenModels {
 public:
  explicit OpenModels(const Engine& engine) : engine_(engine) {}

  SessionInfo open(const ipc::OpenRequest& request, std::vector<Descriptor> descriptors);
  ipc::RunReply run(const ipc::RunRequest& request, const std::stop_token& stop);
  ipc::EachReply run_each(const ipc::EachRequest& request, const std::stop_token& stop,
                          const cotenant_caller* caller);
  GraphUse capture(const ipc::CaptureRequest& request);
  ProofResult prove_rows(const ipc::ProofRequest& request);

  // The engine's session closes when the result is let go, which may take long.
  std::shared_ptr<void> remove(uint64_t session);
  std::vector<std::shared_ptr<void>> remove_all();

 private:
  struct Shared {
    Mutex opening;
    std::optional<EngineSession> session;  // Set once, under `opening`.
    std::atomic<int64_t> warm_rows = -1;   // Its largest padded size. Negative until it is warm.
  };
  // One of the front process's sessions.
  struct Open {
    std::shared_ptr<Shared> shared;
    std::optional<PreparedSession> prepared;  // For a hub model, whose network is `shared`.
  };
  // The model's id, its fixed batch, and the part of a slot that sessions must have in common.
  using Key = std::tuple<uint64_t, int, StreamSlot>;

  std::shared_ptr<Shared> find_or_add(const ipc::OpenRequest& request);
  std::shared_ptr<Open> find(uint64_t session);

  const Engine& engine_;
  ModelFiles files_;
  Mutex mutex_;
  std::map<Key, std::weak_ptr<Shared>> shared_ GUARDED_BY(mutex_);
  std::map<uint64_t, std::shared_ptr<Open>> sessions_ GUARDED_BY(mutex_);
};

}  // namespace cotenant
