"""The stored state. Only `control` writes it."""

from scheduler_app.models.access import AuditRecord, LoginLink, Policy, Token
from scheduler_app.models.allocation import Allocation, LogTail, TaskRecord
from scheduler_app.models.cluster import Cluster, Namespace, NodePool
from scheduler_app.models.evaluation import Evaluation
from scheduler_app.models.job import Job, JobVersion
from scheduler_app.models.node import Node, NodeEvent
from scheduler_app.models.worker import Sample, SchedulerSettings, Worker, WorkerPool

__all__ = [
    "Allocation",
    "AuditRecord",
    "Cluster",
    "Evaluation",
    "Job",
    "JobVersion",
    "LogTail",
    "LoginLink",
    "Namespace",
    "Node",
    "NodeEvent",
    "NodePool",
    "Policy",
    "Sample",
    "SchedulerSettings",
    "TaskRecord",
    "Token",
    "Worker",
    "WorkerPool",
]
