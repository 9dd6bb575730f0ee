// On a GPU, a batch's inputs pass through two buffers and the bus before a kernel can read them. So
// a busy stream is given its next batch that much before the one that it runs should end.

#include <algorithm>

#include "policy/scheduling/dispatcher.h"

namespace cotenant {
namespace {

// Less than two copies and an upload take, so that a staged batch does not wait for its stream.
constexpr double kStagingMsPerMiB = 0.2;

// Below this, waking a second thread costs about what it saves.
constexpr Duration kLeastStaging = std::chrono::microseconds(150);

Duration staging_time(size_t bytes) {
  return from_ms(kStagingMsPerMiB * static_cast<double>(bytes) / (1 << 20));
}

}  // namespace

// The time that a staged batch spends behind another would count towards `max_run`, and a retry
// would be blamed for that other's crash. Code takes its inputs on the host.
void Dispatcher::note_for_staging(Account& account, const Request& request, Time now) {
  if (!can_stage_ || account.has_max_run || request.runs_code) return;
  account.row_bytes = request.row_bytes;
  if (staging_time(request.row_bytes * account.lane.cap()) >= kLeastStaging) stages_ = true;
  if (request.is_retry()) stages_from_ = now + std::chrono::seconds(1);
}

Duration Dispatcher::lead_of(const Account& account) {
  const int rows = std::min(account.lane.rows(), account.lane.cap());
  const Duration lead =
      std::min(staging_time(account.row_bytes * rows), account.lane.predict(rows, 1) / 2);
  return lead >= kLeastStaging ? lead : Duration::zero();
}

// A batch that is long overdue may be hung, and the next is better off in its queue.
std::optional<Dispatcher::Staging> Dispatcher::next_staging(Time now) const {
  if (!stages_ || now < stages_from_ || streams_.idle_count() > 0) return std::nullopt;
  const std::optional<int> lane = choose(kAnyStream, nullptr, now);
  if (!lane || accounts_[*lane].timer.is_waiting()) return std::nullopt;
  const Duration lead = lead_of(accounts_[*lane]);
  if (lead == Duration::zero()) return std::nullopt;
  std::optional<Staging> first;
  for (const Running& batch : streams_.running()) {
    if (std::ranges::count(streams_.running(), batch.stream, &Running::stream) > 1 ||
        now > batch.expected_end() + batch.expected) {
      continue;
    }
    const Time begins = batch.expected_end() - lead;
    if (!first || begins < first->begins) first = {batch.stream, begins, lead};
  }
  return first;
}

}  // namespace cotenant
