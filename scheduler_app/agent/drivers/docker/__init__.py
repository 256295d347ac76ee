"""Runs tasks as containers, on Docker or Podman."""
