cotenant_library(fleet PUBLIC cotenant::sim_model cotenant::policy)
