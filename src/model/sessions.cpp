#include "model/sessions.h"

#include <set>

#include "device/cuda/gpu.h"
#include "util/error.h"
#include "util/files.h"
#include "util/log.h"

namespace cotenant {
namespace {

Seat key_of(const Seat& seat) { return seat.on_gpu() ? seat : Seat{.cores = seat.helper_cores()}; }

std::atomic<int32_t> loads = 0;

}  // namespace

Sessions::Sessions(const Engine& engine, ModelFile file)
    : engine_(engine), file_(std::move(file)), stamp_(file_stamp(file_.path)), number_(++loads) {}

bool Sessions::file_has_changed() const { return file_stamp(file_.path) != stamp_; }

std::shared_ptr<const Session> Sessions::trial() {
  // On the whole GPU, so that a server which is given no smaller slice uses no green context.
  if (const Gpu* gpu = Gpu::any_open()) {
    return open({.gpu = gpu->info().uuid, .units = gpu->info().units});
  }
  std::shared_ptr<const Session> session = find({});
  if (!session) share({}, session = open({}));
  return session;
}

std::shared_ptr<const Session> Sessions::find(const Seat& seat) {
  const std::lock_guard lock(mutex_);
  std::weak_ptr<const Session>& there = open_[key_of(seat)];
  if (auto session = there.lock(); session || !file_has_changed()) return session;
  for (const auto& [other, open] : open_) {
    std::shared_ptr<const Session> session = open.lock();
    if (!session || other.gpu != seat.gpu) continue;
    log::warn(
        "{} has changed, so its model keeps the threads or SMs that it has until it is loaded "
        "again",
        file_.path.string());
    there = session;
    return session;
  }
  return nullptr;
}

void Sessions::expect(const std::vector<Seat>& seats) {
  std::set<Seat> keys;
  for (const Seat& seat : seats) {
    if (!seat.on_gpu()) keys.insert(key_of(seat));
  }
  needs_several_ = keys.size() > 1;
}

std::shared_ptr<Session> Sessions::open(const Seat& seat) const {
  ModelFile file = file_;
  file.shares_weights = needs_several_ ? number_ : 0;
  auto session = std::make_shared<Session>(engine_, std::move(file), seat);
  if (file_has_changed()) {
    throw InputError("{} has changed since it was loaded; load it again", file_.path.string());
  }
  return session;
}

void Sessions::share(const Seat& seat, const std::shared_ptr<const Session>& session) {
  const std::lock_guard lock(mutex_);
  open_[key_of(seat)] = session;
}

}  // namespace cotenant
