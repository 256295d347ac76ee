class CliError(Exception):
    """An ordinary failure. The message says what went wrong and, where it can, what to do next."""
