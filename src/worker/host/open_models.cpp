#include "worker/host/open_models.h"

#include "worker/sessions/delegation.h"

namespace cotenant {

std::shared_ptr<OpenModels::Shared> OpenModels::find_or_add(const ipc::OpenRequest& request) {
  const StreamSlot& slot = request.slot;
  const Key key(
      request.file.id, request.file.fixed_batch,
      slot.on_gpu() || engine_.runs_code() ? slot : StreamSlot{.cores = slot.helper_cores()});
  std::shared_ptr<Shared> found;  // Let go of after the lock, in case it has been closed meanwhile.
  const MutexLock lock(mutex_);
  std::erase_if(shared_, [](const auto& entry) { return entry.second.expired(); });
  found = shared_[key].lock();
  // On a GPU one that is open may be serving, so it is replaced and not warmed further.
  if (found && (!slot.on_gpu() || engine_.runs_code() || found->warm_rows >= request.padded_rows))
    return found;
  auto added = std::make_shared<Shared>();
  shared_[key] = added;
  return added;
}

SessionInfo OpenModels::open(const ipc::OpenRequest& request, std::vector<Descriptor> descriptors) {
  const std::shared_ptr<Shared> shared = find_or_add(request);
  if (const MutexLock opening(shared->opening); !shared->session) {
    ModelFile file = files_.localise(request.file, std::move(descriptors));
    file.shares_weights = request.shares_weights ? static_cast<int32_t>(file.id) : 0;
    file.planned_streams = request.planned_streams;
    shared->session.emplace(engine_, std::move(file), request.slot);
  }
  const EngineSession& session = *shared->session;
  SessionInfo info{.signature = session.signature(),
                   .dropped_outputs = session.dropped_outputs(),
                   .index_ranges = session.index_ranges(),
                   .runs_need_analysis = session.runs_need_analysis(),
                   .examples = session.examples(),
                   .engine_identity = engine_.identity(),
                   .is_warm = shared->warm_rows >= 0,
                   .completed_config = session.completed_config()};
  const auto opened = std::make_shared<Open>();
  opened->shared = shared;
  if (!request.file.preparation.empty()) {
    opened->prepared.emplace(session, request.file, request.slot, request.planned_streams);
    info.signature.inputs = {opened->prepared->input()};
    info.index_ranges.clear();
    info.examples.clear();
    info.is_warm = info.is_warm && session.uses_gpu();  // Its interpreter may be new.
  }
  const MutexLock lock(mutex_);
  sessions_[request.session] = opened;
  return info;
}

std::shared_ptr<OpenModels::Open> OpenModels::find(uint64_t session) {
  const MutexLock lock(mutex_);
  const auto found = sessions_.find(session);
  if (found == sessions_.end()) throw ExecutionError(Fault::kMachine, "its session is closed");
  return found->second;
}

ipc::RunReply OpenModels::run(const ipc::RunRequest& request, const std::stop_token& stop) {
  const auto& [header, outputs, given] = request;
  const std::shared_ptr<Open> opened = find(header.session);
  const auto& [shared, prepared] = *opened;
  EngineSession& session = *shared->session;
  if (header.kind <= ipc::RunKind::kTimedRun) {
    const RunScope scope(header.level, header.kind == ipc::RunKind::kTimedRun);
    RunReport report;
    return {prepared ? prepared->run(given, outputs, stop, &report)
                     : session.run(given, outputs, stop, &report),
            scope.cpu_time(), report.launch_time, report.was_replayed};
  }
  const std::vector<Tensor> inputs = prepared ? prepared->network_inputs(given, stop) : given;
  if (!session.uses_gpu()) {
    session.run(inputs, outputs, stop);
  } else if (header.kind == ipc::RunKind::kWarmPadded) {
    session.add_padded_size(inputs, outputs);
  } else {
    session.warm(inputs, outputs);
  }
  if (header.ends_warming) shared->warm_rows = session.largest_padded_size();
  return {};
}

ipc::EachReply OpenModels::run_each(const ipc::EachRequest& request, const std::stop_token& stop,
                                    const cotenant_caller* caller) {
  const RunScope scope(request.header.level, false);
  return {find(request.header.session)->shared->session->run_each(request.requests, stop, caller)};
}

GraphUse OpenModels::capture(const ipc::CaptureRequest& request) {
  const EngineSession::Captured made =
      find(request.session)
          ->shared->session->capture(request.inputs, request.check, request.outputs);
  return {1, made.obstacle.empty() ? 1 : 0, made.obstacle, made.eager_launch_time};
}

ProofResult OpenModels::prove_rows(const ipc::ProofRequest& request) {
  return find(request.session)->shared->session->prove_rows(request.query);
}

std::shared_ptr<void> OpenModels::remove(uint64_t session) {
  const MutexLock lock(mutex_);
  const auto removed = sessions_.extract(session);
  return removed ? removed.mapped() : nullptr;
}

std::vector<std::shared_ptr<void>> OpenModels::remove_all() {
  const MutexLock lock(mutex_);
  std::vector<std::shared_ptr<void>> removed;
  removed.reserve(sessions_.size());
  for (auto& [number, opened] : sessions_) removed.push_back(std::move(opened));
  sessions_.clear();
  return removed;
}

}  // namespace cotenant
