"""Runs one Python model in this process, for a worker."""
