# Python is not linked: each model runs in the user's interpreter, as a child of the worker.
cotenant_engine(python)
target_link_libraries(engine-python PRIVATE cotenant::tensor)
