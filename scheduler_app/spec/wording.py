"""Words that the API, the CLI and the dashboard put alike."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
