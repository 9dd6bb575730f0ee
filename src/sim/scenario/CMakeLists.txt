find_package(nlohmann_json REQUIRED)
cotenant_library(sim_scenario
  PUBLIC cotenant::sim_node cotenant::config cotenant::report
  PRIVATE nlohmann_json::nlohmann_json)
