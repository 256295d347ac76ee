"""Stored rows in the JSON that Nomad's clients expect."""

from scheduler_app.api.shapes import allocations, deployments, evaluations, jobs, nodes, services

__all__ = ["allocations", "deployments", "evaluations", "jobs", "nodes", "services"]
