cotenant_library(checked_planning PUBLIC cotenant::planner)
