#include "policy/scheduling/lane.h"

#include <algorithm>
#include <iterator>
#include <tuple>

#include "policy/scheduling/tenants.h"

namespace cotenant {
namespace {

// A smaller batch is as good as a full one if it does this much of its work a second.
constexpr double kEfficientEnough = 0.9;

// A rejected request teaches the estimator nothing, so a pessimistic estimate would stand for
// ever. An idle slice therefore tries one such request at most this often.
constexpr Duration kTrialInterval = std::chrono::seconds(1);

// A piece may take this many times what one row does, however little time there is.
constexpr double kLeastPiece = 1.3;
// Work that nobody waits for is not cut finer than this, or than the second for an idle core.
constexpr Duration kBackgroundPiece = std::chrono::milliseconds(20);
constexpr Duration kWorthACore = std::chrono::milliseconds(2);

constexpr uint64_t kPieceId = uint64_t{1} << 62;

constexpr double kSpreadsOfCaution = 2;
constexpr double kPreemptionMemory = 16;  // Batches.
constexpr double kMostPreempted = 0.75;

void insert_by_deadline(std::deque<Request>& queue, const Request& request) {
  if (queue.empty() || queue.back().deadline <= request.deadline) {
    queue.push_back(request);
  } else {
    queue.insert(std::ranges::upper_bound(queue, request.deadline, {}, &Request::deadline),
                 request);
  }
}

// Adds rows of one size to a count of rows and their mean size, or takes them away. The mean of
// equal sizes stays exact.
template <typename Rows>
void count_rows(Rows& sum, int rows, double size) {
  const bool was_empty = sum.rows == 0;
  sum.rows += rows;
  if (was_empty) {
    sum.size = size;
  } else if (sum.rows > 0 && size != sum.size) {
    sum.size += (size - sum.size) * rows / sum.rows;
  }
}

}  // namespace

double mean_size(const Batch& batch) {
  RequestKind all{.rows = 0};
  for (const Request& request : batch.requests) count_rows(all, request.rows, request.size);
  return all.size;
}

Lane::Lane(const ModelSpec& spec, int cap, int usual_rows, int streams, const Estimator& estimator)
    : cap_(cap),
      usual_rows_(usual_rows),
      streams_(streams),
      slo_(slo_of(spec)),
      late_policy_(spec.late),
      max_wait_(spec.max_wait),
      estimator_(&estimator) {}

// Beyond what the plan allows for, and either sure to miss or to make others miss. If an ordinary
// request cannot meet the SLO either, none is singled out.
bool Lane::is_too_large(const Request& request) const {
  if (slo_ == kNever || (request.rows == 1 && request.size <= 1)) return false;
  const Duration most = request.rows > usual_rows_ && request.can_split ? slo_ / 2 : slo_;
  return predict(request.rows, request.size) > most &&
         predict(1, std::min(request.size, 1.0)) <= slo_;
}

void Lane::add(Request request) {
  auto line = std::ranges::find_if(lines_, [&](const Line& candidate) {
    return (candidate.shape == request.shape && candidate.rank == request.rank) || waiting_ == 0;
  });
  if (line == lines_.end()) line = lines_.emplace(lines_.end());
  next_timeout_ = std::min({next_timeout_, request.expires, request.delayed_at});
  line->rank = request.rank;
  line->shape = request.shape;
  count_rows(*line, request.rows, request.size);
  ++waiting_;

  if (late_policy_ == Late::kServe && (request.is_bulk || is_too_large(request))) {
    request.is_bulk = true;
    line->late.push_back(request);
    ++late_;
    return;
  }
  insert_by_deadline(line->timely, request);
}

void Lane::move_all_to(std::vector<Request>& out) {
  for (Line& line : lines_) {
    while (!line.late.empty()) out.push_back(pop(line, line.late));
    while (!line.timely.empty()) out.push_back(pop(line, line.timely));
  }
  prune();
}

std::vector<Request> Lane::calls() const {
  std::vector<Request> calls;
  for (const Line& line : lines_) {
    for (const std::deque<Request>* queue : {&line.late, &line.timely}) {
      std::ranges::copy_if(*queue, std::back_inserter(calls),
                           [](const Request& request) { return request.caller != 0; });
    }
  }
  return calls;
}

void Lane::remove(uint64_t id) {
  for (Line& line : lines_) {
    for (std::deque<Request>* queue : {&line.late, &line.timely}) {
      const auto found = std::ranges::find(*queue, id, &Request::id);
      if (found == queue->end()) continue;
      std::rotate(queue->begin(), found, found + 1);
      pop(line, *queue);
    }
  }
  prune();
}

Request Lane::pop(Line& line, std::deque<Request>& queue) {
  const Request request = queue.front();
  queue.pop_front();
  count_rows(line, -request.rows, request.size);
  --waiting_;
  if (&queue == &line.late) --late_;
  return request;
}

// A call that is too late for its caller fares no worse than any other request.
void Lane::give_up(Line& line) {
  Request request = line.timely.front();
  line.timely.pop_front();
  if (request.own_deadline > request.deadline) {
    request.deadline = request.own_deadline;
    return insert_by_deadline(line.timely, request);
  }
  line.late.push_back(request);
  ++late_;
}

// One line always stays, so that the usual case of one shape allocates nothing.
void Lane::prune() {
  for (size_t i = lines_.size(); i-- > 0 && lines_.size() > 1;) {
    if (!lines_[i].timely.empty() || !lines_[i].late.empty()) continue;
    std::swap(lines_[i], lines_.back());
    lines_.pop_back();
  }
}

void Lane::apply_timeouts(Time now, std::vector<Dropped>& dropped) {
  next_timeout_ = kNever;
  std::vector<Request> delayed;
  for (Line& line : lines_) {
    for (std::deque<Request>* queue : {&line.late, &line.timely}) {
      for (size_t left = queue->size(); left > 0; --left) {
        const Request& first = queue->front();
        if (now >= first.expires) {
          dropped.push_back({pop(line, *queue), Dropped::Cause::kTimedOut});
        } else if (now >= first.delayed_at) {
          delayed.push_back(pop(line, *queue));
        } else {
          next_timeout_ = std::min({next_timeout_, first.expires, first.delayed_at});
          queue->push_back(first);
          queue->pop_front();
        }
      }
    }
  }
  for (Request& request : delayed) {
    ++request.rank;
    request.delayed_at = kNever;
    add(request);
  }
}

// If the newest request could not make it after all the others, some must go. Letting the oldest go
// serves as many, and those with time to spare: otherwise each batch would be aimed at its
// deadline, and late whenever it ran a little long.
bool Lane::is_overbooked(const Line& line, Time now) const {
  return !line.timely.empty() && line.rows - line.timely.front().rows >= cap_ * streams_ &&
         now + time_for(line.rows, line.size) / streams_ > line.timely.back().deadline;
}

// A request that runs in pieces has waited only since its last one.
void Lane::drop_expired(Line& line, std::deque<Request>& queue, Time now,
                        std::vector<Dropped>& dropped) {
  for (size_t i = 0; i < queue.size() && now - queue[i].arrived >= max_wait_;) {
    if (queue[i].last_cut > now - max_wait_) {
      ++i;
      continue;
    }
    const auto expired = queue.begin() + static_cast<ptrdiff_t>(i);
    std::rotate(queue.begin(), expired, expired + 1);
    dropped.push_back({pop(line, queue), Dropped::Cause::kExpired});
  }
}

void Lane::sweep(Time now, bool idle, std::vector<Dropped>& dropped) {
  if (now >= next_timeout_) apply_timeouts(now, dropped);
  for (Line& line : lines_) {
    while (!line.timely.empty()) {
      const Request& first = line.timely.front();
      if (now + predict(first.rows, first.size) <= first.deadline) break;
      give_up(line);
    }
    drop_expired(line, line.late, now, dropped);
    drop_expired(line, line.timely, now, dropped);
    while (late_policy_ == Late::kReject && !line.late.empty()) {
      if (idle && waiting_ == 1 && now >= next_trial_ && now < line.late.front().deadline) {
        next_trial_ = now + kTrialInterval;
        break;
      }
      dropped.push_back({pop(line, line.late), Dropped::Cause::kLate});
    }
    while (late_policy_ == Late::kReject && is_overbooked(line, now)) {
      // One large request must not cost many small ones their turn.
      const auto largest = std::ranges::max_element(line.timely, {}, &Request::rows);
      std::rotate(line.timely.begin(), largest, largest + 1);
      dropped.push_back({pop(line, line.timely), Dropped::Cause::kLate});
    }
  }
  prune();
}

Time Lane::urgent_deadline() const {
  Time earliest = kNever;
  for (const Line& line : lines_) {
    if (!line.timely.empty()) earliest = std::min(earliest, line.timely.front().deadline);
  }
  return earliest;
}

int Lane::rows() const {
  int rows = 0;
  for (const Line& line : lines_) rows += line.rows;
  return rows;
}

Duration Lane::time_allowed(const Request& request) const {
  return std::min(
      {request.deadline - request.arrived, request.expires - request.arrived, max_wait_});
}

void Lane::note_preemption(Duration preempted, Duration took) {
  if (took <= Duration::zero()) return;
  const double part = std::min(to_ms(preempted) / to_ms(took), kMostPreempted);
  preempted_part_ += (part - preempted_part_) / kPreemptionMemory;
}

// A batch that is grown until its mean time just meets a deadline misses it half of the time.
Duration Lane::cautious_time(int rows, double size) const {
  const double caution = (1 + kSpreadsOfCaution * estimator_->spread()) / (1 - preempted_part_);
  return caution == 1 ? predict(rows, size) : scaled(predict(rows, size), caution);
}

Duration Lane::time_for(int rows, double size) const {
  Duration total{0};
  if (rows >= cap_) total += rows / cap_ * predict(cap_, size);
  if (rows % cap_ != 0) total += predict(rows % cap_, size);
  return total;
}

int Lane::rows_to_join(const Request& request) const {
  for (const Line& line : lines_) {
    if (line.shape != request.shape || line.rank != request.rank) continue;
    return line.rows % cap_ + request.rows <= cap_ ? line.rows % cap_ : 0;
  }
  return 0;
}

Duration Lane::backlog() const {
  Duration total{0};
  for (const Line& line : lines_) total += time_for(line.rows, line.size);
  return total;
}

// Of the lowest rank, the line with the most urgent request, or else the one that waited longest.
size_t Lane::next_line() const {
  const auto next = std::ranges::min_element(lines_, {}, [](const Line& line) {
    if (!line.timely.empty()) {
      return std::tuple(line.rank, line.timely.front().deadline, line.timely.front().arrived);
    }
    if (line.late.empty()) return std::tuple(UINT32_MAX, Time::max(), Time::max());
    return std::tuple(line.rank, Time::max(), line.late.front().arrived);
  });
  return next - lines_.begin();
}

bool Lane::is_bulk_next() const {
  if (late_ == 0) return false;
  const Line& line = lines_[next_line()];
  return line.timely.empty() && line.late.front().is_bulk;
}

// The largest batch that starts at timely[first] and ends by `end_by`.
Lane::Span Lane::span_that_fits(const Line& line, size_t first, Time now, Time end_by) const {
  Span span;
  Span best;
  for (size_t i = first; i < line.timely.size(); ++i) {
    ++span.requests;
    count_rows(span, line.timely[i].rows, line.timely[i].size);
    if (i > first && span.rows > cap_) break;
    // Measured curves have dips, so a larger batch may fit where a smaller one did not.
    if (i == first || now + cautious_time(span.rows, span.size) <= end_by) best = span;
  }
  return best;
}

// A backlog's first requests may leave time only for a small batch. Where small batches are
// inefficient, serving them makes the next ones as late, and throughput collapses. This returns how
// many to give up so that a full batch can run.
size_t Lane::hopeless_heads(const Line& line, Time now, Time end_by) const {
  const auto& queue = line.timely;
  const auto time_of = [&](const Span& span) { return predict(span.rows, span.size); };
  const Span small = span_that_fits(line, 0, now, std::min(end_by, queue[0].deadline));
  if (small.requests == queue.size()) return 0;
  const Span full = span_that_fits(line, 0, now, end_by);
  const double small_work = small.rows * (small.size / full.size);
  if (small_work * to_ms(time_of(full)) >= kEfficientEnough * full.rows * to_ms(time_of(small))) {
    return 0;
  }

  const Span next = span_that_fits(line, small.requests, now, kNever);
  if (now + time_of(small) + time_of(next) <= queue[small.requests].deadline) return 0;

  for (size_t first = 1; first < queue.size(); ++first) {
    const Span span = span_that_fits(line, first, now, end_by);
    if (now + time_of(span) <= queue[first].deadline) {
      return span.requests > small.requests ? first : 0;
    }
  }
  return 0;
}

// At least one.
int Lane::rows_within(Duration time, double size, int most) const {
  int least = 1;
  while (least < most) {
    const int middle = least + (most - least + 1) / 2;
    if (predict(middle, size) <= time) {
      least = middle;
    } else {
      most = middle - 1;
    }
  }
  return least;
}

// Planned work is cut only for the neighbours' sake, and no finer than the plan's cap. Other work
// is cut so that what comes later can pass it, and so that idle cores can share it.
int Lane::piece_rows(const Request& request, bool is_late, Time now, const Room& room) const {
  if (!request.can_split || request.rows == 1 || request.is_retry()) return request.rows;
  const bool is_background = is_late || slo_ == kNever;
  const Duration at_cap = predict(cap_, std::min(request.size, 1.0));
  Duration longest =
      room.end_by != kNever ? room.end_by - now : std::max(room.longest_block, at_cap);
  if (is_background && !(room.is_sole_user && slo_ == kNever)) {
    longest = std::min(longest, std::max(at_cap, kBackgroundPiece));
  }
  longest = std::max(longest, scaled(predict(1, request.size), kLeastPiece));
  const int rows = predict(request.rows, request.size) <= longest
                       ? request.rows
                       : rows_within(longest, request.size, request.rows);
  if (!is_background || room.idle_cores < 2) return rows;
  const int shared = (request.rows + room.idle_cores - 1) / room.idle_cores;
  const Duration saved = predict(rows, request.size) - predict(shared, request.size);
  return shared < rows && saved >= kWorthACore ? shared : rows;
}

void Lane::cut_piece(Line& line, Request& request, int rows, Time now, Batch& batch) {
  request.last_cut = now;
  request.expires = request.delayed_at = kNever;
  request.rows -= rows;
  count_rows(line, -rows, request.size);
  Request& piece = batch.requests.emplace_back(request);
  piece.id = kPieceId | batch.id;
  piece.rows = batch.rows = rows;
  piece.is_piece = true;
  batch.cut_from = request.id;
}

// The batch grows only while it would end by `end_by`.
void Lane::join_requests(Line& line, Time now, Time end_by, Batch& batch) {
  const auto take_from = [&](std::deque<Request>& queue) {
    batch.requests.push_back(pop(line, queue));
    batch.rows += batch.requests.back().rows;
  };
  if (line.timely.empty()) {
    take_from(line.late);
  } else {
    end_by = std::min(end_by, line.timely.front().deadline);
    size_t count = span_that_fits(line, 0, now, end_by).requests;
    while (count-- > 0) take_from(line.timely);
  }
  Span span{.rows = batch.rows, .size = mean_size(batch)};
  // Late requests ride along where that delays nobody who can still make it.
  while (late_policy_ == Late::kServe && line.timely.empty() && !line.late.empty()) {
    const Request& next = line.late.front();
    count_rows(span, next.rows, next.size);
    if (span.rows > cap_ || next.is_bulk != batch.requests.front().is_bulk ||
        now + cautious_time(span.rows, span.size) > end_by) {
      break;
    }
    take_from(line.late);
  }
}

void Lane::take(Time now, const Room& room, Batch& batch) {
  Line& line = lines_[next_line()];
  batch.requests.clear();
  batch.rows = 0;
  batch.cut_from.reset();
  const bool is_late = line.timely.empty();
  if (!is_late) {
    for (size_t heads = hopeless_heads(line, now, room.end_by); heads > 0; --heads) give_up(line);
  }
  Request& first = is_late ? line.late.front() : line.timely.front();
  if (const int rows = piece_rows(first, is_late, now, room); rows < first.rows) {
    cut_piece(line, first, rows, now, batch);
  } else {
    // The cap was planned for the profiled sizes. As many larger rows would keep the others
    // waiting.
    const bool is_outsize = first.size > 1 && slo_ != kNever;
    join_requests(line, now, std::min(room.end_by, is_outsize ? now + slo_ / 2 : kNever), batch);
  }
  batch.started = now;
  batch.expected = predict(batch.rows, mean_size(batch));
  prune();
}

}  // namespace cotenant
