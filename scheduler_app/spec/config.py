"""The settings of a config file's `server` block."""

from pydantic import BaseModel, ConfigDict, Field

from scheduler_app.spec.units import DAY, MILLISECOND, SECOND, Nanos

_CENTURY = 36_500 * DAY


class ServerConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    num_schedulers: int = Field(default=2, ge=0, le=64)
    min_heartbeat_ttl: Nanos = Field(default=10 * SECOND, ge=100 * MILLISECOND, le=DAY)
    heartbeat_grace: Nanos = Field(default=10 * SECOND, ge=0, le=_CENTURY)
    sweep_interval: Nanos = Field(default=SECOND, ge=50 * MILLISECOND, le=60 * SECOND)
    job_gc_threshold: Nanos = Field(default=30 * DAY, ge=0, le=_CENTURY)
    eval_gc_threshold: Nanos = Field(default=30 * DAY, ge=0, le=_CENTURY)
    node_gc_threshold: Nanos = Field(default=30 * DAY, ge=0, le=_CENTURY)
    log_tails_max_mb: int = Field(default=256, ge=0)

    @property
    def heartbeat_period(self) -> Nanos:
        """How long a node may be silent before it is down."""
        return self.min_heartbeat_ttl + self.heartbeat_grace
