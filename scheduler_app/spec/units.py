"""Instants and durations are integer nanoseconds everywhere, as on Nomad's wire."""

from typing import TypeAlias

Nanos: TypeAlias = int

MILLISECOND = 1_000_000
SECOND = 1_000 * MILLISECOND
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
