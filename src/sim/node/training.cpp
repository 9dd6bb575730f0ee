#include "sim/node/training.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace cotenant::sim {

Training::Training(std::vector<JobSpec> jobs, const DeviceModel& model, Governor& governor,
                   int units)
    : model_(model), governor_(&governor), units_(units) {
  for (JobSpec& spec : jobs) jobs_.push_back({std::move(spec)});
}

void Training::advance(Time now) {
  const auto elapsed = static_cast<double>((now - now_).count());
  now_ = now;
  if (present_ == 0) return;
  totals_.present += elapsed;
  totals_.units += elapsed * share_;
  if (!running_) totals_.asleep += elapsed;
  progress_ += speed_ * elapsed;
}

// Every job that is present advances alike, so they are looked at only when one comes or goes.
void Training::count_jobs() {
  if (present_ == 0) {  // Jobs that find none before them start at their share, with no restart.
    share_ = 0;
    restarted_by_ = now_;
  }
  present_ = 0;
  next_start_ = kNever;
  next_goal_ = HUGE_VAL;
  for (Job& job : jobs_) {
    if (job.finished != kNever) continue;
    if (job.spec.start > now_) {
      next_start_ = std::min(next_start_, job.spec.start);
      continue;
    }
    if (!job.progress_at_start) job.progress_at_start = progress_;
    const double goal = job.spec.work == kNever
                            ? HUGE_VAL
                            : *job.progress_at_start + static_cast<double>(job.spec.work.count());
    if (progress_ >= goal) {
      job.finished = now_;
      continue;
    }
    ++present_;
    next_goal_ = std::min(next_goal_, goal);
  }
  governor_->set_job_count(present_, now_);
  set_speeds();
}

void Training::set_speeds() {
  const double share = static_cast<double>(share_ - vacated_units_) / units_;
  speed_when_idle_ = model_.training_speed(share, 1, 0) / std::max(present_, 1);
  speed_when_busy_ = model_.training_speed(share, 1, 1) / std::max(present_, 1);
}

void Training::update(Time now) {
  advance(now);
  if (now >= next_start_ || progress_ >= next_goal_) count_jobs();
  obey(governor_->decide(now));
}

void Training::obey(const Decision& decision) {
  if (share_ != 0 && decision.share != share_) {
    ++result_.restarts;
    restarted_by_ = now_ + model_.restart_cost;
  }
  if (std::exchange(share_, decision.share) != decision.share) set_speeds();
  if (!decision.paused) {
    asleep_from_ = kNever;
  } else if (asleep_from_ == kNever) {
    asleep_from_ = running_ ? now_ + model_.pause_delay : now_;
  }
  vacate(decision.vacated);
  running_ = present_ > 0 && now_ >= restarted_by_ && now_ < asleep_from_;
  wake_ = std::max(decision.wake, now_ + Duration(1));
}

// Jobs that are asleep leave a unit at no cost, and wake on every unit that they may use.
void Training::vacate(const UnitSet& vacated) {
  if (absences_.empty() && vacated.none()) return;
  absences_.resize(units_);
  const int before = std::exchange(vacated_units_, 0);
  next_move_ = kNever;
  for (int unit = 0; unit < units_; ++unit) {
    Absence& absence = absences_[unit];
    if (absence.until <= now_ || (!vacated[unit] && (!running_ || now_ < absence.from))) {
      absence = {};
    }
    if (vacated[unit]) {
      absence = {std::min(absence.from, running_ ? now_ + model_.pause_delay : now_), kNever};
    } else if (absence.from != kNever) {
      absence.until = std::min(absence.until, now_ + model_.return_delay);
    }
    next_move_ = std::min(next_move_, absence.from > now_ ? absence.from : absence.until);
    if (unit >= units_ - share_ && is_off(unit)) ++vacated_units_;
  }
  if (vacated_units_ != before) set_speeds();
}

bool Training::is_off(int unit) const { return !absences_.empty() && absences_[unit].from <= now_; }

int Training::running_units_among(int first_unit, int units) const {
  if (!running_) return 0;
  const int end = first_unit + units;
  const int first = std::min(std::max(first_unit, units_ - share_), end);
  int count = end - first;
  for (int unit = first; vacated_units_ > 0 && unit < end; ++unit) count -= is_off(unit) ? 1 : 0;
  return count;
}

void Training::set_inference_load(double load) {
  speed_ =
      running_ ? speed_when_idle_ + (speed_when_busy_ - speed_when_idle_) * std::min(load, 1.0) : 0;
}

Time Training::next_event() const {
  Time next = std::min({wake_, next_start_, next_move_});
  if (asleep_from_ > now_) next = std::min(next, asleep_from_);
  if (restarted_by_ > now_) next = std::min(next, restarted_by_);
  if (speed_ > 0 && next_goal_ != HUGE_VAL) {
    next = std::min(next, now_ + from_ms((next_goal_ - progress_) / speed_ / 1e6) + Duration(1));
  }
  return next;
}

void Training::close_window() {
  const double present = totals_.present - before_window_.present;
  const auto mean = [&](double Totals::* field) {
    return present > 0 ? (totals_.*field - before_window_.*field) / present : std::nan("");
  };
  result_.window_share.push_back(mean(&Totals::units) / units_);
  result_.window_sleep.push_back(mean(&Totals::asleep));
  before_window_ = totals_;
}

void Training::report(int device, Results& results) const {
  TrainingResult& result = results.training[device] = result_;
  if (totals_.present > 0) {
    result.share = totals_.units / totals_.present / units_;
    result.sleep = totals_.asleep / totals_.present;
  }
  for (const Job& job : jobs_) {
    JobResult& done = results.jobs[job.spec.name];
    const double present_s = to_seconds(std::min(job.finished, now_) - job.spec.start);
    done.work_s = std::min((progress_ - job.progress_at_start.value_or(progress_)) / 1e9,
                           to_seconds(job.spec.work));
    if (present_s > 0) done.speed = done.work_s / present_s;
    if (job.finished != kNever) done.finished_s = to_seconds(job.finished);
  }
}

}  // namespace cotenant::sim
