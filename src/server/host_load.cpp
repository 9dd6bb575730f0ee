#include "server/host_load.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "server/history.h"

namespace cotenant {
namespace {

constexpr int kRecentHostSeconds = 5;
// Jobs report their processor time up to this late, so one reading may have another's.
constexpr double kReportLagS = 0.5;

}  // namespace

HostLoss& HostLoss::operator+=(const HostLoss& other) {
  others_s += other.others_s;
  stolen_s += other.stolen_s;
  throttled_periods += other.throttled_periods;
  return *this;
}

HostLoss HostLoss::per(double seconds) const {
  if (seconds <= 0) return {};
  return {others_s / seconds, stolen_s / seconds, throttled_periods / seconds};
}

void HostLoad::add(const Reading& reading) {
  const std::optional<Reading> last = std::exchange(last_, reading);
  if (!last || reading.at <= last->at) return;
  const double elapsed_s = to_seconds(reading.at - last->at);
  const double unexplained_s =
      to_seconds((reading.busy - last->busy) - (reading.own - last->own)) - credit_s_;
  credit_s_ = std::clamp(-unexplained_s, 0.0, kReportLagS * cpus_);
  const HostLoss loss{.others_s = std::max(unexplained_s - spare_ * elapsed_s, 0.0),
                      .stolen_s = std::max(to_seconds(reading.stolen - last->stolen), 0.0) *
                                  (cpus_ - spare_) / cpus_,
                      .throttled_periods = static_cast<double>(
                          reading.throttled_periods -
                          std::min(reading.throttled_periods, last->throttled_periods))};
  total_ += loss;
  // A late reading stands for each second that it covers.
  const Time first = std::max(last->at, reading.at - History::kLength);
  for (Time second = std::chrono::floor<std::chrono::seconds>(first);
       second + std::chrono::seconds(1) <= reading.at; second += std::chrono::seconds(1)) {
    seconds_[second] = loss.per(elapsed_s);
  }
  seconds_.erase(seconds_.begin(), seconds_.lower_bound(reading.at - History::kLength));
}

HostLoss HostLoad::recent() const {
  HostLoss sum;
  int count = 0;
  for (const auto& [start, loss] : std::views::reverse(seconds_)) {
    sum += loss;
    if (++count == kRecentHostSeconds) break;
  }
  return sum.per(count);
}

}  // namespace cotenant
