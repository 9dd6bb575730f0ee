cotenant_library(device PUBLIC cotenant::config)
