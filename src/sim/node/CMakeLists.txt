cotenant_library(sim_node PUBLIC cotenant::replanning cotenant::sim_model)
