cotenant_library(engine PUBLIC cotenant::tensor PRIVATE ${CMAKE_DL_LIBS})
