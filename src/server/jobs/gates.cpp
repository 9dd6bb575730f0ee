#include "server/jobs/gates.h"

namespace cotenant {

void Gates::write(job::PageWriter& page, const Attached& attached) const {
  page.set_orders({attached.own.gate_shut || paused_[attached.device], attached.own.held});
}

void Gates::set_paused(int device, bool paused) {
  const std::lock_guard lock(mutex_);
  paused_[device] = paused;
  for (const auto& [page, attached] : pages_) {
    if (attached.device == device) write(*page, attached);
  }
}

void Gates::attach(job::PageWriter* page, int device, job::Orders own) {
  const std::lock_guard lock(mutex_);
  write(*page, pages_[page] = {device, own});
}

void Gates::detach(job::PageWriter* page) {
  const std::lock_guard lock(mutex_);
  pages_.erase(page);
}

}  // namespace cotenant
