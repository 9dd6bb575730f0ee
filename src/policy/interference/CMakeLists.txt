find_package(Eigen3 REQUIRED NO_MODULE)
cotenant_library(interference PUBLIC cotenant::policy PRIVATE Eigen3::Eigen)
