"""The errors that pactgraph raises. Each message is a sentence with the cause and the way out."""

from typing import Any


class PactError(Exception):
    """Base class of every pactgraph error.

    Args:
        *args: The message, as for any exception.

    Example:
        >>> from pactgraph import PactError, Run
        >>> try:
        ...     Run.load("missing.json")
        ... except PactError as error:
        ...     print(error)
        Cannot read the saved run missing.json: No such file or directory. Check the path.
    """

    run: Any = None
    """If it ended a team's run, the `Run` so far. Its ledger has all that was paid for. Other errors get one too."""


class InputError(PactError, ValueError):
    """The caller's arguments, files or graph are wrong. The command line exits with status 2.

    Args:
        *args: The message, which names what is wrong and how to correct it.

    Example:
        >>> from pactgraph import Document
        >>> Document.from_file("missing.txt")
        Traceback (most recent call last):
        pactgraph.errors.InputError: Cannot read the document missing.txt: No such file or directory. Check the path.
    """


class ModelError(PactError, RuntimeError):
    """A model or its server failed. The command line exits with status 1.

    Args:
        *args: The message, which names the cause.

    Example:
        >>> from pactgraph import Agent, ModelError, ScriptedModel, pipeline
        >>> def down(*_):
        ...     raise ModelError("The server is down.")
        >>> pipeline([Agent("solver")], model=ScriptedModel(down)).invoke({"question": "What is 17 * 23?"})
        Traceback (most recent call last):
        pactgraph.errors.ModelError: ...The server is down...
    """

    raw_message: Any = None
    """The `AIMessage` with what the server had sent of its reply, if anything."""


class ContextError(ModelError):
    """A prompt does not fit in the model's context. The sizes are in tokens, where the model gave them.

    Args:
        message: The cause and the way out.
        prompt: The size of the prompt.
        context: The size of the model's context.

    Example:
        >>> from pactgraph.errors import ContextError
        >>> error = ContextError("The prompt is too long.", prompt=9000, context=8192)
        >>> error.prompt - error.context
        808
    """

    def __init__(self, message: str, *, prompt: int | None = None, context: int | None = None) -> None:
        super().__init__(message)
        self.prompt, self.context = prompt, context


def missing_extra(feature: str, extra: str) -> InputError:
    """The error for a feature whose optional dependencies are not installed."""
    return InputError(
        f"{feature} needs the '{extra}' extra. In a checkout of pactgraph, run: pip install '.[{extra}]' "
        f"(from a wheel or a git URL: pip install 'pactgraph[{extra}] @ URL')."
    )
