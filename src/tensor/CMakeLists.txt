cotenant_library(tensor PUBLIC cotenant::util)
