cotenant_library(http PUBLIC cotenant::protocol PRIVATE cotenant::net)
