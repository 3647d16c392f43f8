"""Errors that the user can put right."""


class InputError(ValueError):
    """Bad input. The message is one line: where, what was found, and what would work."""


class SettingError(InputError, TypeError):
    """A keyword that names no setting, which Python itself would report as a TypeError."""


class UnknownNetworkError(InputError):
    """A network whose class has not been imported. A model that names one is not damaged."""


class RowError(InputError):
    """A bad value at a 0-based position, which a file's reader restates with the file's row."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(index, problem)
        self.index = index
        self.problem = problem

    def __str__(self) -> str:
        return f"position {self.index}: {self.problem}"
