#pragma once

#include <filesystem>
#include <string>

namespace cotenant {

// The user's interpreter: a path, or a name to look for on the path. It is $COTENANT_PYTHON, or
// else the one that installed the wheel, or else python3.
std::string python_program();

// The folder that holds the packages of src/python/.
std::filesystem::path python_packages();

}  // namespace cotenant
