"""A folder of results: a lock, an index, and one file for each job, named after everything that the job depends on."""

import json
import logging
import re
import shlex
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar

from filelock import FileLock, Timeout
from pydantic import Field, ValidationError

from pactgraph.base.files import read_bytes, write_text
from pactgraph.base.json_text import STORED_DEPTH, parse_json
from pactgraph.base.record import Record, check_version
from pactgraph.errors import InputError
from pactgraph.models import DEFAULT_MODEL, EARLIER_DEFAULT_MODEL
from pactgraph.run import MAX_BYTES

VERSION = 2
"""Version 2 only adds to version 1: costs, and the grades of a judge or of the user's scorers."""

logger = logging.getLogger("pactgraph")

Key = Annotated[str, Field(pattern=r"^[a-z0-9_-]+$")]
"""Part of a path, so an index cannot point outside its folder."""
K = TypeVar("K")
R = TypeVar("R", bound=Record)


class FolderIndex(Record, Generic[K, R]):
    """Which jobs make up a folder's results. `K` names a job, and `R` is what is read back from its file."""

    FILE: ClassVar[str]
    FORMAT: ClassVar[str]
    RECORD: ClassVar[type[Any]]
    HOLDS: ClassVar[str]
    TITLE: ClassVar[str]
    COMMAND: ClassVar[str]
    """With `HOLDS` and `TITLE`, the words for errors: the command that makes the folder, what it holds, what it is."""

    settings: dict[str, Any]
    """What all jobs share, such as the data set and the prompts' version."""

    @abstractmethod
    def jobs(self) -> Iterable[K]: ...

    @abstractmethod
    def file(self, job: K) -> Path: ...

    @abstractmethod
    def _paid_for(self, record: R) -> bool:
        """Whether it would be a loss to set the record aside."""

    @abstractmethod
    def _after(self, old: Self, folder: Path) -> Self:
        """This index, with what still holds of an earlier one that has the same settings."""

    def _record_in(self, saved: dict[str, Any]) -> Any:
        return saved

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / cls.FILE
        if not path.is_file():
            command = f"`pactgraph {cls.COMMAND} ... --out {folder}`"
            raise InputError(f"The folder {folder} holds no {cls.HOLDS}. Make them with {command}.")
        data = _read_object(path)
        if data.pop("format", None) != cls.FORMAT:
            raise InputError(f"{path} is not the index of {cls.TITLE}. Choose another folder.")
        check_version(data.pop("version", None), VERSION, str(path))
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise InputError(f"{path} is damaged: {error.errors()[0]['loc'][0]!r} is wrong.") from None

    def records(self, folder: Path) -> dict[K, R]:
        """Those of the jobs that have ended. A damaged file counts as a job that has not."""
        found = ((job, read_record(folder / self.file(job), self.RECORD, self._record_in)) for job in self.jobs())
        return {job: record for job, record in found if record}

    def enter(self, folder: Path) -> Self:
        """Add these jobs to the folder's index, and return that index. It refuses results from other settings."""
        whole = self._joined(self.read(folder), folder) if (folder / self.FILE).exists() else self
        stored = {"format": self.FORMAT, "version": VERSION, **whole.model_dump(exclude_defaults=True)}
        write_text(folder / self.FILE, json.dumps(stored, indent=1))
        return whole

    def _joined(self, old: Self, folder: Path) -> Self:
        was, now = old.settings, self.settings
        if was == now:
            return self._after(old, folder)
        if not any(map(self._paid_for, old.records(folder).values())):
            return self
        # The prompts follow from the study and the data set. No other setting is worth going back to if they differ.
        first = ("paper", "dataset", "prompts_version")
        name = next(name for name in (*first, *now, *was) if was.get(name) != now.get(name))
        default = ""
        if (f"local:{was.get('model')}", f"local:{now.get('model')}") == (EARLIER_DEFAULT_MODEL, DEFAULT_MODEL):
            default = (
                f" The default model has changed to {now['model']}. To use the one that made these {self.HOLDS}, "
                f"give --model {EARLIER_DEFAULT_MODEL}."
            )
        if name == "prompts_version":
            raise InputError(
                f"{folder} holds {self.HOLDS} from another version of pactgraph. The prompts changed between the "
                f"versions (prompts_version was {was.get(name)!r}, and is now {now.get(name)!r}), so new {self.HOLDS} "
                "could not be compared with them. Choose another folder, or install the version that made them to "
                f"finish them. They still open: `pactgraph report {shlex.quote(str(folder))} -o report.html`.{default}"
            )
        raise InputError(
            f"{folder} holds {self.HOLDS} from other settings: {name} was {was.get(name)!r}, and is now "
            f"{now.get(name)!r}. Choose another folder, or go back to those settings.{default}"
        )


def read_record(path: Path, kind: type[R], within: Callable[[dict[str, Any]], Any]) -> R | None:
    """`within` finds it in the file's content."""
    if not path.is_file():
        return None
    data = within(_read_object(path))
    if isinstance(data, dict):
        check_version(data.pop("version", None), VERSION, str(path))
    try:
        return kind.model_validate(data)
    except ValidationError:
        logger.warning("%s is damaged, so it counts as not yet run.", path)
        return None


def folder_name(name: str, key: str) -> str:
    return f"{'-'.join(re.findall(r'[a-z0-9_]+', name.lower()))[:40] or 'team'}-{key}"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The lock ends with its process, even one that is killed."""
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(folder / ".lock", blocking=False))
        except Timeout:
            raise InputError(f"Another eval is running in {folder}. Wait for it, or choose another folder.") from None
        except OSError as error:
            way_out = "Name a folder that can be written."
            raise InputError(f"Cannot keep results in {folder}: {error.strerror}. {way_out}") from None
        yield


def save(path: Path, content: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, json.dumps(content, default=str) + "\n")


def _read_object(path: Path) -> dict[str, Any]:
    saved = read_bytes(path, "the results file", MAX_BYTES)
    try:
        data = parse_json(saved, max_depth=STORED_DEPTH)
    except ValueError:
        return {}
    return data if isinstance(data, dict) else {}
