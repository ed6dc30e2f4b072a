"""Every public signature and flag of d98d84a. Adding an optional one passes; any other change fails."""

import argparse
import dataclasses
import inspect
from functools import cached_property
from importlib import import_module
from unittest import mock

import pytest
from pydantic import BaseModel
from release_support import FIXTURES, QUESTIONS, pinned, run_calibration, run_eval, run_steps

import pactgraph
from pactgraph.cli import main
from pactgraph.evaluation.datasets import load_dataset

REQUIRED = "required"
BY_PATH = {
    "cli": "main entry",
    "report": "Prices write_report",
    "evaluation.datasets": "load_dataset",
    "evaluation.scoring": "token_f1 value_f1 same_integer chosen_letter",
    "errors": "PactError InputError ModelError ContextError",
    "message": "PactMessage",
    "document": "Document",
    "channel": "Channel Turn Fold",
    "task": "Step Edit Conflict TaskUpdate File TaskState",
}
COMMANDS = ("", "run", "apply", "eval", "diagnose", "calibrate", "report", "proxy", "replay")


def shown(default):
    """A default as text, with no class name in it."""
    if default is inspect.Parameter.empty:
        return REQUIRED
    return repr(default.model_dump(exclude_defaults=True) if isinstance(default, BaseModel) else default)


def parameters(function):
    """From each name to its position, or else its kind, and its default."""
    found = {}
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            found["*" if each.kind == each.VAR_POSITIONAL else "**"] = "any"
        else:
            kind = {each.KEYWORD_ONLY: "keyword", each.POSITIONAL_ONLY: f"{place} only"}.get(each.kind, place)
            found[each.name] = f"{kind}: {shown(each.default)}"
    return found


def is_ours(kind):
    return kind.__module__.startswith("pactgraph.")


def members(thing, *, inherited=False):
    """The public methods, properties and fields of a class or an object. Those of libraries only if `inherited`."""
    kind, found = thing if inspect.isclass(thing) else type(thing), {}
    for base in filter(lambda base: inherited or is_ours(base), kind.__mro__):
        for name in vars(base).keys() | vars(base).get("__annotations__", {}).keys():
            if name.startswith(("_", "model_")):
                continue
            held = inspect.getattr_static(kind, name, None)
            if isinstance(held, classmethod | staticmethod) or inspect.isfunction(held):
                found[name] = parameters(getattr(kind, name))
            elif isinstance(held, property | cached_property) or not callable(held):
                found[name] = "attribute"
    if issubclass(kind, BaseModel):
        own = {name for base in filter(is_ours, kind.__mro__) for name in vars(base).get("__annotations__", ())}
        for name, field in kind.model_fields.items():
            if inherited or name in own:
                default = REQUIRED if field.is_required() else shown(field.get_default(call_default_factory=True))
                found[name] = f"field: {default}"
    elif thing is not kind and not dataclasses.is_dataclass(kind):
        found |= {name: "attribute" for name in getattr(thing, "__dict__", ()) if not name.startswith("_")}
    return dict(sorted(found.items()))


def described(thing, **options):
    if not inspect.isclass(thing):
        return {"()": parameters(thing)}
    if issubclass(thing, dict):
        return dict.fromkeys(thing.__annotations__, "attribute")
    found = members(thing, **options)
    if any("__init__" in vars(base) for base in filter(is_ours, thing.__mro__)):
        found["()"] = parameters(thing.__init__)
    elif issubclass(thing, tuple):
        found["()"] = parameters(thing)
    if issubclass(thing, Exception):
        bases = (pactgraph.PactError, pactgraph.ModelError, ValueError, RuntimeError)
        found |= {f"is a {base.__name__}": "yes" for base in bases if issubclass(thing, base)}
    return found


def find(path):
    module, _, name = path.rpartition(".")
    return getattr(import_module(module), name)


def returned(folder):
    """Objects that users get without naming their classes, which may therefore be renamed."""
    results = run_eval(folder / "eval", ["solo", "solo-half"])
    diagnosis, calibration = run_steps(folder / "steps"), run_calibration(folder / "runs")
    ledger, data = pactgraph.Run.load(FIXTURES / "run.json").channel.ledger, load_dataset("qa", QUESTIONS)
    return {
        "results": results,
        "results.teams[]": results.teams[1],
        "results.rows[]": results.rows[0],
        "diagnosis": diagnosis,
        "diagnosis.figures": diagnosis.figures,
        "calibration": calibration,
        "calibration.comparison[]": calibration.comparison[0],
        "policy.rules[]": calibration.policy.rules[0],
        "policy.rules[].estimates[]": calibration.policy.rules[0].estimates["compress"],
        "policy.choose()": calibration.policy.choose("a", "b"),
        "ledger.usage": ledger.usage,
        "ledger.edges[]": ledger.edges[0],
        "ledger.agents[]": ledger.agents[0],
        "dataset": data,
        "dataset.items[]": data.items[0],
        "Agent()": pactgraph.Agent("a"),
        "Selector()": pactgraph.Selector(),
    }


def flags(command):
    """What the parser that `main` builds for a command takes."""

    class Built(BaseException):
        pass

    def stop(parser, *args, **kwargs):
        raise Built(parser)

    patched = mock.patch.multiple(argparse.ArgumentParser, parse_known_args=stop, parse_known_intermixed_args=stop)
    with patched, pytest.raises(Built) as built:
        main([command] if command else [])
    parser, found = built.value.args[0], {}
    for action in parser._actions:
        if command and isinstance(action.choices, dict) and command in action.choices:
            parser = action.choices[command]
    positional = [action for action in parser._actions if not action.option_strings and command]
    for action in parser._actions:
        for name in action.option_strings or [f"argument {positional.index(action)}"] if command else ():
            found[name] = {
                "takes": f"{type(action).__name__.strip('_')} {action.nargs}",
                "default": REQUIRED if action.required else str(action.default),
                **({} if action.const is None else {"const": str(action.const)}),
                **{f"choice {choice}": "yes" for choice in action.choices or ()},
            }
    return found or {name: "flag" for action in parser._actions for name in action.option_strings}


def breaks(old, new, place=""):
    """How `new` would break a program that was written for `old`."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        readable = old == "attribute" and str(new).startswith("field")
        return [] if old == new or readable else [f"{place} was {old}, and is {new}"]
    found = [fault for name in old for fault in breaks(old[name], new.get(name, "gone"), f"{place} {name}")]
    for name in new.keys() - old.keys():
        needed = new[name].get("default") if isinstance(new[name], dict) and "takes" in new[name] else new[name]
        found += [f"{place} {name} is new and required"] if str(needed).endswith(REQUIRED) else []
    return found


@pytest.mark.parametrize(("path", "released"), pinned("signatures").items(), ids=list(pinned("signatures")))
def test_a_name_keeps_its_signatures(path, released):
    found = breaks(released, described(find(path), inherited=True))
    # A stored format's version rises by design. test_stored_formats.py shows that the earlier one still opens.
    assert [fault for fault in found if not fault.startswith(" version was field: 1, and is field: ")] == []


def test_returned_objects_keep_their_members(tmp_path):
    now = {name: members(thing, inherited=True) for name, thing in returned(tmp_path).items()}
    # Users only read these, so a new field may be required.
    assert [fault for fault in breaks(pinned("returned"), now) if "is new" not in fault] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_keeps_its_flags(command):
    released = {name.partition(" ")[2]: flag for name, flag in pinned("flags").items() if name.split(" ")[0] == command}
    assert released
    # A named model brings its own price. With none it is 0.1, as test_replay.py shows.
    assert breaks(released, flags(command)) in ([], [" --cache-price default was 0.1, and is None"])


def test_modules_keep_their_paths():
    assert {"hotpotqa", "2wiki", "aime24", "aime25", "gpqa", "openbookqa", "qa"} <= set(
        find("pactgraph.evaluation.datasets.DATASETS")
    )
    assert find("pactgraph.evaluation.results.Results").load(FIXTURES / "eval").rows
    for module, names in BY_PATH.items():
        for name in set(names.split()) & set(pactgraph.__all__):
            assert find(f"pactgraph.{module}.{name}") is getattr(pactgraph, name)


@pytest.mark.parametrize("module", ["message", "document", "channel", "task", "errors"])
def test_stored_classes_are_defined_where_checkpoints_look_for_them(module):
    path = f"pactgraph.{module}"
    assert {find(f"{path}.{name}").__module__ for name in BY_PATH[module].split()} == {path}


@pytest.mark.parametrize(
    ("changed", "allowed"),
    [
        (lambda a, b=1, d=0, *, e=0, c=2: None, True),
        (lambda a, b=1: None, False),
        (lambda a, x=1, *, c=2: None, False),
        (lambda a, d=0, b=1, *, c=2: None, False),
        (lambda a, b=3, *, c=2: None, False),
        (lambda a, *, b=1, c=2: None, False),
        (lambda a, b=1, *, c=2, d: None, False),
    ],
)
def test_the_comparison_allows_only_additions(changed, allowed):
    assert (breaks(parameters(lambda a, b=1, *, c=2: None), parameters(changed)) == []) == allowed
