#include "model/sessions.h"

#include <set>

#include "device/cuda/gpu.h"

namespace cotenant {
namespace {

Seat key_of(const Seat& seat) { return seat.on_gpu() ? seat : Seat{.cores = seat.helper_cores()}; }

std::atomic<int32_t> loads = 0;

}  // namespace

Sessions::Sessions(const Engine& engine, ModelFile file)
    : engine_(engine), file_(std::move(file)), number_(++loads) {}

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
  return open_[key_of(seat)].lock();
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
  return std::make_shared<Session>(engine_, std::move(file), seat);
}

void Sessions::share(const Seat& seat, const std::shared_ptr<const Session>& session) {
  const std::lock_guard lock(mutex_);
  open_[key_of(seat)] = session;
}

}  // namespace cotenant
