cotenant_library(model
  PUBLIC cotenant::config cotenant::interference cotenant::snapshot
    cotenant::worker_process
  PRIVATE cotenant::codecs cotenant::cuda cotenant::device cotenant::engine cotenant::hub
    cotenant::repository)
