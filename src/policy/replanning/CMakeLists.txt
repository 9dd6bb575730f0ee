cotenant_library(replanning PUBLIC cotenant::planner)
