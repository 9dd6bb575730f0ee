#pragma once

#include <string>
#include <vector>

#include "util/descriptor.h"
#include "util/time.h"
#include "worker/engines/plugin.h"

namespace cotenant::python {

// What it takes to start an interpreter for one model, on a slot of one size.
struct Launch {
  // Throws InputError for a bad option.
  explicit Launch(const cotenant_opening& opening);

  std::string name;                      // The model's, for the log.
  std::vector<std::string> arguments;    // The program, too.
  std::vector<std::string> environment;  // With the sizes of thread pools, and the GPU's share.
  Descriptor code;
  std::string description;  // For cotenant_model: names and values, each ended by a zero.
  Duration max_initialize;

  // As in cotenant_opening.
  const cotenant_host& host;
  decltype(cotenant_opening::start_thread) start_thread;
  decltype(cotenant_opening::join_thread) join_thread;
  decltype(cotenant_opening::allocate) allocate;
  decltype(cotenant_opening::deallocate) deallocate;
  decltype(cotenant_opening::report_compiling) report_progress;
};

inline constexpr const char* kChooseInterpreter =
    "set $COTENANT_PYTHON to Python 3.9 or later, with NumPy";

}  // namespace cotenant::python
