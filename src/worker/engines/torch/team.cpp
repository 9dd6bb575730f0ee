#include "worker/engines/torch/team.h"

#include <dlfcn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "worker/engines/torch/script.h"

namespace cotenant::libtorch {
namespace {

template <typename Function>
Function* find(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_DEFAULT, name));
}

// The run-time library that PyTorch brought, GNU's or LLVM's. Linking one would risk a second.
struct OpenMp {
  void (*set_threads)(int) = find<void(int)>("omp_set_num_threads");
  int (*thread_number)() = find<int()>("omp_get_thread_num");
  void (*parallel)(void (*)(void*), void*, unsigned, unsigned) =
      find<void(void (*)(void*), void*, unsigned, unsigned)>("GOMP_parallel");
  int (*set_mkl_threads)(int) = find<int(int)>("MKL_Set_Num_Threads_Local");

  bool found() const { return set_threads && thread_number && parallel; }
};

const OpenMp& open_mp() {
  static const OpenMp functions;
  return functions;
}

void take_seat(void* helper_cores) {
  const int number = open_mp().thread_number();
  if (number == 0) return;
  const int32_t core = static_cast<const int32_t*>(helper_cores)[number - 1];
  thread_local int32_t seat = INT32_MIN;
  if (seat == core) return;
  seat = core;
  ::prctl(PR_SET_NAME, "torch-helper");
  if (core < 0) return;
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(core, &set);
  ::sched_setaffinity(0, sizeof set, &set);
}

// Its helpers would inherit that, and LLVM's library hands them on to other teams when it ends.
bool has_lowered_priority() {
  return (::sched_getscheduler(0) & ~SCHED_RESET_ON_FORK) == SCHED_IDLE ||
         ::getpriority(PRIO_PROCESS, 0) > ::getpriority(PRIO_PROCESS, ::getpid());
}

}  // namespace

Team::Team(std::span<const int32_t> helper_cores) {
  const OpenMp& library = open_mp();
  if (!library.found()) return;
  const bool alone = helper_cores.empty() || has_lowered_priority();
  const int size = alone ? 1 : static_cast<int>(helper_cores.size()) + 1;
  thread_local int present_size = 0;
  if (present_size != size) {
    present_size = size;
    introduce_thread();
    library.set_threads(size);
    if (library.set_mkl_threads != nullptr) library.set_mkl_threads(size);
  }
  if (alone) return;

  // GNU's library ends the threads that an operator has no use for. Those that replace them inherit
  // the caller's cores, until the next batch seats them.
  if (helper_cores.front() >= 0 && ::sched_getaffinity(0, sizeof own_cores_, &own_cores_) == 0) {
    cpu_set_t all = own_cores_;
    for (const int32_t core : helper_cores) CPU_SET(core, &all);
    widened_ = ::sched_setaffinity(0, sizeof all, &all) == 0;
  }
  library.parallel(take_seat, const_cast<int32_t*>(helper_cores.data()), size, 0);
}

Team::~Team() {
  if (widened_) ::sched_setaffinity(0, sizeof own_cores_, &own_cores_);
}

}  // namespace cotenant::libtorch
