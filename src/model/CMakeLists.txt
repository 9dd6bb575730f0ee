cotenant_library(model PUBLIC cotenant::config cotenant::engine cotenant::graph cotenant::interference
  cotenant::snapshot PRIVATE cotenant::wire cotenant::cuda cotenant::device)
