cotenant_library(sim_node PUBLIC cotenant::planner cotenant::sim_model)
