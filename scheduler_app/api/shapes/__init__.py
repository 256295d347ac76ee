"""Stored rows in the JSON that Nomad's clients expect."""

from scheduler_app.api.shapes import allocations, evaluations, jobs, nodes

__all__ = ["allocations", "evaluations", "jobs", "nodes"]
