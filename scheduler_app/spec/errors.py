"""How bad input is reported."""


class SpecError(ValueError):
    """Input that cannot be accepted. Each problem names its field, or its file and line."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems
