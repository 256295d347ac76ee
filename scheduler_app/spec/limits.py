"""The limits on what a user may submit."""

from scheduler_app.spec.units import DAY

MAX_FILE_BYTES = 5 * 1024 * 1024
MAX_NESTING = 64
MAX_CONTAINERS = 50_000  # Objects and lists in one job.
MAX_COUNT = 100_000
MAX_NAME_BYTES = 200  # Leaves room for the suffixes of log files and child jobs in a name of 255.
MAX_INTEGER = 2**31 - 1  # Resources are stored in 32-bit columns.
MAX_DURATION = 100 * 365 * DAY  # Added to a timestamp, it still fits in 64 bits.
MAX_PROBLEMS = 100
