#include "policy/scheduling/batch_timer.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace cotenant {
namespace {

constexpr int kGapMemory = 16;
constexpr Duration kLongestGap = std::chrono::seconds(1);

constexpr double kLeastSaving = 0.25;     // Of what the requests would take one by one.
constexpr double kLeastTimeSaved = 0.02;  // Of a stream.
constexpr double kTellingSilence = 10;    // In arrivals that did not come.
constexpr int kSuspensionOverWait = 50;

}  // namespace

// A request that is queued again is no arrival.
void BatchTimer::note_arrival(const Request& request) {
  if (last_arrival_ == kNever) last_arrival_ = request.arrived;
  if (request.arrived <= last_arrival_) return;
  const Duration gap =
      std::min(request.arrived - std::exchange(last_arrival_, request.arrived), kLongestGap);
  mean_gap_ = mean_gap_ == kNever ? gap : mean_gap_ + (gap - mean_gap_) / kGapMemory;
}

double BatchTimer::rows_within(Duration time) const {
  return to_ms(time) / to_ms(std::max(mean_gap_, Duration(1)));
}

bool BatchTimer::pays(const Lane& lane, const Request& request, Duration wait) const {
  const int most = lane.cap() / request.rows;
  const int requests = static_cast<int>(std::min<double>(1 + rows_within(wait), most));
  if (requests < 2) return false;
  const double alone_ms = to_ms(lane.predict(request.rows, request.size));
  const double saved_ms =
      alone_ms - to_ms(lane.predict(requests * request.rows, request.size)) / requests;
  return saved_ms >= kLeastSaving * alone_ms && saved_ms >= kLeastTimeSaved * to_ms(mean_gap_);
}

// A wait that the operator asked for allows for a full batch, and any other for twice the rows
// that are expected.
Time BatchTimer::latest_start(const Lane& lane, const Request& request) const {
  if (lane.rows() >= lane.cap() || request.deadline == kNever) return request.arrived;
  const Duration half = lane.time_allowed(request) / 2;
  if (half <= Duration::zero()) return request.arrived;  // A stage may be late before it starts.
  const double likely = request.rows * (1 + 2 * std::ceil(rows_within(half)));
  const int rows = longest_ ? lane.cap() : static_cast<int>(std::min<double>(likely, lane.cap()));
  return request.arrived +
         std::min(longest_.value_or(kNever), half - lane.predict(rows, request.size));
}

void BatchTimer::begin(const Lane& lane, const Request& request, std::optional<Duration> longest,
                       Time now) {
  if (!longest && now < suspended_until_) return;
  longest_ = longest;
  const Time until = latest_start(lane, request);
  if (until <= now || (!longest && !pays(lane, request, until - now))) return;
  began_ = now;
  until_ = until;
  gap_before_ = std::max(mean_gap_, Duration(1));
}

void BatchTimer::include(const Lane& lane, const Request& request, Time now) {
  until_ = std::min(until_, latest_start(lane, request));
  // Requests that cannot share a batch only delay each other.
  if (until_ <= now || (!longest_ && !lane.is_one_line())) cancel();
}

void BatchTimer::time_out(Time now) {
  const Duration waited = std::exchange(until_, kNever) - began_;
  if (last_arrival_ > began_ + waited / 2) {
    missing_ = 0;
    return;
  }
  missing_ += to_ms(waited / 2) / to_ms(gap_before_);
  if (missing_ < kTellingSilence) return;
  missing_ = 0;
  suspended_until_ = now + kSuspensionOverWait * waited;
}

}  // namespace cotenant
