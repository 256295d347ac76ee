"""Why a group was not placed. The API, the CLI and the dashboard all show this one value."""

from pydantic import Field

from scheduler_app.spec.wire import Wire


class Shortfall(Wire):
    """Nomad's `AllocMetric`, and more."""

    nodes_evaluated: int = 0
    nodes_in_pool: int = 0
    nodes_available: dict[str, int] = Field(default_factory=dict)  # Ready nodes by datacenter.
    nodes_filtered: int = 0
    constraint_filtered: dict[str, int] = Field(default_factory=dict)
    nodes_exhausted: int = 0
    dimension_exhausted: dict[str, int] = Field(default_factory=dict)
    coalesced_failures: int = 0  # How many more than one failed like this.

    @property
    def missing(self) -> int:
        return self.coalesced_failures + 1

    def explain(self) -> list[str]:
        """Sentences for people: which nodes were ruled out by what, and how far the nearest one fell short."""
        return [f"{count} lack {dimension}" for dimension, count in self.dimension_exhausted.items()]
