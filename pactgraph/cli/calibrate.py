"""`pactgraph calibrate`: learn from labelled examples how to use each edge."""

import argparse
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pactgraph.base.files import check_writable
from pactgraph.cli.options import add_model_options, chosen_model, chosen_servers, given_options, positive, typed_again
from pactgraph.cli.output import note, print_result, resumable
from pactgraph.cli.step_options import DATASETS, STEP_SETTINGS, add_step_options
from pactgraph.errors import InputError

if TYPE_CHECKING:
    from pactgraph.calibration.result import Calibration
    from pactgraph.evaluation.team_spec import TeamSpec

_PLAIN = (*STEP_SETTINGS, "dataset", "allow_raw", "actions", "thrift", "min_instances", "runs")
SUMMARY = "learn from labelled examples when each edge is worth its tokens"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        metavar="TEAM_OR_DATASET",
        nargs="+",
        help=f"a team as in `eval --team`; or {', '.join(DATASETS)}; or one or more folders that `diagnose` saved",
    )
    parser.add_argument("--data", metavar="FILE", type=Path, help="the team's questions and answers, or the steps")
    parser.add_argument("--out", metavar="POLICY.json", type=Path, required=True, help="where to write the policy")
    parser.add_argument(
        "--runs", metavar="DIR", type=Path, help="where to save and resume the calls; a folder of `diagnose` will do"
    )
    parser.add_argument(
        "--thrift", metavar="POINTS", type=float, help="the score that halving the tokens is worth, of 100 (default: 2)"
    )
    parser.add_argument(
        "--actions",
        metavar="A,B",
        type=lambda text: [word.strip() for word in text.split(",") if word.strip()],
        help="which of raw, escalate and refresh to try beside skip and compress (default: all that are on offer)",
    )
    parser.add_argument(
        "--min-instances", metavar="N", type=positive, help="with fewer, an edge and kind always sends (default: 20)"
    )
    parser.add_argument("--json", action="store_true", help="print the policy and the figures as JSON")
    teams = parser.add_argument_group("teams", "--stronger, and the steps' options but for their sizes, apply too.")
    teams.add_argument("--dataset", metavar="NAME", help="the format of --data, as in `eval` (default: qa)")
    teams.add_argument("--allow-raw", action="store_true", help="also try forwarding private documents")
    add_step_options(parser)
    add_model_options(parser, many_servers=True)


def execute(args: argparse.Namespace) -> int:
    from pactgraph.calibration.calibrate import calibrate, target_kind
    from pactgraph.evaluation.team_spec import TeamSpec

    kinds = {target_kind(each) for each in args.target}
    if len(args.target) > 1 and kinds != {"folders"}:
        raise InputError("Name one team or data set. Only folders of saved steps can be given several at a time.")
    target = args.target if kinds == {"folders"} else args.target[0]
    _check_out(args.out)
    settings = given_options(args, _PLAIN)
    servers = chosen_servers(args)
    if kinds == {"team"} and servers and args.model is None and TeamSpec.of(target, target).has_model:
        raise InputError(f"{target} sets its own model. To change the model's settings, give --model as well.")
    for role in ("sender", "receiver", "stronger"):
        if spec := getattr(args, role):
            settings[role] = chosen_model(args, spec, base_url=args.base_url and args.base_url[0])
    with resumable("runs"):
        done = calibrate(target, model=servers if len(servers) > 1 else next(iter(servers), None), **settings)
    done.policy.save(args.out)
    print_result(done, args.json)
    for remark in done.notes if args.json else ():
        note(remark)
    saved = f"Saved the policy in {args.out}."
    if kinds == {"team"}:
        saved += f" To use it: {shlex.join(_run_command(args, TeamSpec.of(target, target), done))}"
    note(saved)
    return 0


def _run_command(args: argparse.Namespace, team: "TeamSpec", done: "Calibration") -> list[str]:
    """The run of the team that was calibrated: without its documents or settings, a preset is another team."""
    used = {action for rule in done.policy.rules for action in (rule.action, *rule.otherwise)}
    options: dict[str, Any] = {"doc": "documents" in done._came_with and "FILE", **team.overrides, "policy": args.out}
    options["no_early_stop"] = not options.pop("early_stop", True)
    options["kind"] = "KIND" if "kind" in done._came_with else options.get("kind")
    options["allow_raw"] = "raw" in used and (args.allow_raw or options.get("allow_raw"))
    options["stronger"] = "escalate" in used and (args.stronger or options.get("stronger"))
    options |= {"model": args.model, "base_url": args.base_url and args.base_url[0]}
    command = ["pactgraph", "run", team.base, "QUESTION"]
    for name, value in options.items():
        command += (
            [f"--{name.replace('_', '-')}", *([] if value is True else [typed_again(name, value)])] if value else []
        )
    return command


def _check_out(path: Path) -> None:
    """Only a policy, even a damaged one, is replaced: the name may be a slip for the data or the team."""
    from pactgraph.selector.policy import FORMAT

    check_writable(path)
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if f'"{FORMAT}"'.encode() not in file.read(2**22).replace(b"\0", b""):
                raise InputError(f"--out would overwrite {path}, which is not a policy. Choose another name.")
