cotenant_library(api PUBLIC cotenant::server PRIVATE cotenant::grpc cotenant::http cotenant::net)
