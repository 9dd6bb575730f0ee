#pragma once

#include <string>
#include <vector>

namespace cotenant::job {

// What a process of a job is there for, as far as its name tells.
enum class Role {
  kProgram,
  kShell,
  kWrapper,   // It runs one command, and stops itself when that stops, as `su` does.
  kLauncher,  // It starts trainers, and would cut their time short or signal their loaders too.
  kLoader,    // A worker of PyTorch's DataLoader.
};

// `name` is the kernel's name for the process.
Role role_of(const std::string& name, const std::vector<std::string>& arguments);

}  // namespace cotenant::job
