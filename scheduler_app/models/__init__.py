"""The stored state. Only `control` writes it."""

from scheduler_app.models.access import AuditRecord, LoginLink, Policy, Token
from scheduler_app.models.allocation import Allocation, LogTail, ServiceInstance, TaskRecord
from scheduler_app.models.cluster import Cluster, Namespace, NodePool
from scheduler_app.models.deployment import Deployment
from scheduler_app.models.evaluation import Evaluation
from scheduler_app.models.job import Job, JobVersion, ScalingEvent
from scheduler_app.models.node import Node, NodeEvent
from scheduler_app.models.training import Exclusion, QueueEntry
from scheduler_app.models.variable import Variable
from scheduler_app.models.worker import RebalanceSettings, Sample, SchedulerSettings, Worker, WorkerPool

__all__ = [
    "Allocation",
    "AuditRecord",
    "Cluster",
    "Deployment",
    "Evaluation",
    "Exclusion",
    "Job",
    "JobVersion",
    "LogTail",
    "LoginLink",
    "Namespace",
    "Node",
    "NodeEvent",
    "NodePool",
    "Policy",
    "QueueEntry",
    "RebalanceSettings",
    "Sample",
    "ScalingEvent",
    "SchedulerSettings",
    "ServiceInstance",
    "TaskRecord",
    "Token",
    "Variable",
    "Worker",
    "WorkerPool",
]
