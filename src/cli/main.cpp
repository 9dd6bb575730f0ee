#include "cli/command.h"

int main(int argc, char** argv) { return cotenant::cli::dispatch(argc, argv); }
