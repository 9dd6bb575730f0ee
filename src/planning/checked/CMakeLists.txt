cotenant_library(checked_planning PUBLIC cotenant::planner PRIVATE cotenant::sim_node)
