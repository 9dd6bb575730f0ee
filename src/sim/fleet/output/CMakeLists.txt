find_package(nlohmann_json REQUIRED)
cotenant_library(fleet_output
  PUBLIC cotenant::fleet cotenant::report
  PRIVATE nlohmann_json::nlohmann_json)
