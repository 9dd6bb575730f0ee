#pragma once

#include <optional>
#include <vector>

#include "policy/governor/governor.h"
#include "sim/node/simulation.h"

namespace cotenant::sim {

// The jobs of one device. They obey its governor, after the delays of the DeviceModel, and divide
// what it gives them equally.
class Training {
 public:
  Training(std::vector<JobSpec> jobs, const DeviceModel& model, Governor& governor, int units);

  // Brings the jobs up to `now` and obeys the governor's decision. Call it after every event on
  // the device, and then set_inference_load().
  void update(Time now);

  // The part of the jobs' units on which inference runs, from the last update on.
  void set_inference_load(double load);

  // The units on which jobs are running at this moment. Zero while they sleep or restart.
  int running_units() const { return running_ ? share_ - vacated_units_ : 0; }

  // For a placed share: how many of these units those are.
  int running_units_among(int first_unit, int units) const;

  Time next_event() const;

  // These need an update() at the time that they speak of.
  void close_window();
  void report(int device, Results& results) const;

 private:
  struct Job {
    JobSpec spec;
    std::optional<double> progress_at_start;
    Time finished = kNever;
  };
  // Jobs are off a unit from `from` until `until`.
  struct Absence {
    Time from = kNever;
    Time until = kNever;
  };
  // Integrals over the time with jobs, in nanoseconds.
  struct Totals {
    double present = 0;
    double units = 0;
    double asleep = 0;
  };

  void count_jobs();
  void set_speeds();
  void advance(Time now);
  void obey(const Decision& decision);
  void vacate(const UnitSet& vacated);
  bool is_off(int unit) const;

  std::vector<Job> jobs_;
  DeviceModel model_;
  Governor* governor_;
  int units_;

  Time now_{0};
  int present_ = 0;
  int share_ = 0;
  bool running_ = false;
  // Of each job that is present. Progress is the integral of speed, in nanoseconds.
  double speed_ = 0;
  double speed_when_idle_ = 0;
  double speed_when_busy_ = 0;
  double progress_ = 0;
  double next_goal_ = 0;  // The progress at which a job ends.
  Time next_start_{0};

  std::vector<Absence> absences_;  // By unit. Empty until one is vacated.
  int vacated_units_ = 0;          // Of the share.
  Time next_move_ = kNever;

  Time asleep_from_ = kNever;
  Time restarted_by_{0};
  Time wake_{0};

  Totals totals_;
  Totals before_window_;
  TrainingResult result_;
};

}  // namespace cotenant::sim
