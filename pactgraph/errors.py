"""The errors that pactgraph raises. Each message is a sentence with the cause and the way out."""


class PactError(Exception):
    """Base class of every pactgraph error."""


class InputError(PactError, ValueError):
    """The caller's arguments, files or graph are wrong. The command line exits with status 2."""


class ModelError(PactError, RuntimeError):
    """A model or its server failed. The command line exits with status 1."""


class ContextError(ModelError):
    """A prompt does not fit in the model's context. The sizes are in tokens, where the model gave them."""

    def __init__(self, message: str, *, prompt: int | None = None, context: int | None = None) -> None:
        super().__init__(message)
        self.prompt, self.context = prompt, context


def missing_extra(feature: str, extra: str) -> InputError:
    """The error for a feature whose optional dependencies are not installed."""
    return InputError(
        f"{feature} needs the '{extra}' extra. In a checkout of pactgraph, run: pip install '.[{extra}]' "
        f"(from a wheel or a git URL: pip install 'pactgraph[{extra}] @ URL')."
    )
