#include "sim/node/training.h"

#include <algorithm>
#include <cmath>

namespace cotenant::sim {

Training::Training(std::vector<JobSpec> jobs, const DeviceModel& model, Governor& governor,
                   int units)
    : model_(model), governor_(&governor), units_(units) {
  for (JobSpec& spec : jobs) jobs_.push_back({std::move(spec)});
}

Time Training::finish_time(const Job& job) const {
  if (speed_ <= 0 || job.spec.work == kNever) return kNever;
  return now_ + from_seconds(std::max(0.0, to_seconds(job.spec.work) - job.work_s) / speed_);
}

void Training::advance(Time now) {
  const double elapsed = to_seconds(now - now_);
  if (present_ > 0) {
    totals_.present += elapsed;
    totals_.share += elapsed * share_ / units_;
    if (!running_) totals_.asleep += elapsed;
  }
  for (Job& job : jobs_) {
    if (!is_present(job)) continue;
    if (finish_time(job) <= now) job.finished = now;
    job.work_s += speed_ * elapsed;
  }
  now_ = now;
}

void Training::update(Time now) {
  advance(now);
  const auto is_here = [&](const Job& job) { return is_present(job); };
  if (present_ == 0) {  // Jobs that find none before them start at their share, with no restart.
    share_ = 0;
    restarted_by_ = now;
  }
  present_ = static_cast<int>(std::ranges::count_if(jobs_, is_here));
  governor_->set_job_count(present_, now);
  obey(governor_->decide(now));
}

void Training::obey(const Decision& decision) {
  if (share_ != 0 && decision.share != share_) {
    ++result_.restarts;
    restarted_by_ = now_ + model_.restart_cost;
  }
  share_ = decision.share;
  if (!decision.paused) {
    asleep_from_ = kNever;
  } else if (asleep_from_ == kNever) {
    asleep_from_ = running_ ? now_ + model_.pause_delay : now_;
  }
  running_ = present_ > 0 && now_ >= restarted_by_ && now_ < asleep_from_;
  wake_ = std::max(decision.wake, now_ + Duration(1));
}

void Training::set_inference_load(double load) {
  const double share = static_cast<double>(share_) / units_;
  speed_ = running_ ? model_.training_speed(share, 1, load) / present_ : 0;
}

Time Training::next_event() const {
  Time next = wake_;
  for (const Time time : {asleep_from_, restarted_by_}) {
    if (time > now_) next = std::min(next, time);
  }
  for (const Job& job : jobs_) {
    if (job.spec.start > now_) next = std::min(next, job.spec.start);
    if (is_present(job)) next = std::min(next, finish_time(job));
  }
  return next;
}

void Training::close_window() {
  const double present = totals_.present - before_window_.present;
  const auto mean = [&](double Totals::* field) {
    return present > 0 ? (totals_.*field - before_window_.*field) / present : std::nan("");
  };
  result_.window_share.push_back(mean(&Totals::share));
  result_.window_sleep.push_back(mean(&Totals::asleep));
  before_window_ = totals_;
}

void Training::report(int device, Results& results) const {
  TrainingResult& result = results.training[device] = result_;
  if (totals_.present > 0) {
    result.share = totals_.share / totals_.present;
    result.sleep = totals_.asleep / totals_.present;
  }
  for (const Job& job : jobs_) {
    JobResult& done = results.jobs[job.spec.name];
    const double present_s = to_seconds(std::min(job.finished, now_) - job.spec.start);
    done.work_s = job.work_s;
    if (present_s > 0) done.speed = job.work_s / present_s;
    if (job.finished != kNever) done.finished_s = to_seconds(job.finished);
  }
}

}  // namespace cotenant::sim
