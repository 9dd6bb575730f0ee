"""The descriptors that worker/engines/python/process.cpp gives an interpreter."""

CHANNEL = 3
NOTICES = 4
DESCRIPTION = 5  # Of the opening: names and values, each ended by a zero.
CODE = 6
