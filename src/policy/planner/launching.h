#pragma once

#include <cstddef>
#include <vector>

// One worker launches the kernels of all slices of a GPU, so streams that launch at once wait for
// each other. A batch loses to each such stream the longer of the two launch times, which covers
// both taking turns by the batch and by the kernel.
namespace cotenant::planner {

// What a slice asks of its worker.
struct LaunchLoad {
  struct Model {
    double rate;       // Requests a millisecond. Each is a batch, until the streams are full.
    double batch_ms;   // Without waiting to launch.
    double launch_ms;  // Of that.
  };
  int streams = 1;
  std::vector<Model> models;
};

// The launching of a device's slices.
class LaunchQueue {
 public:
  explicit LaunchQueue(const std::vector<LaunchLoad>& slices);

  // What an unlucky batch of that slice waits for the other slices' streams. Batches that all wait
  // so long never add up to more launching than there is time for.
  double wait_ms(size_t slice, double launch_ms) const;

 private:
  struct Launcher {
    int streams;
    double launch_ms;  // The mean, weighted by time.
    double chance;     // That one of its streams is launching.
  };

  std::vector<Launcher> launchers_;
};

}  // namespace cotenant::planner
