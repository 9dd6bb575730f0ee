cotenant_library(policy PUBLIC cotenant::util)
