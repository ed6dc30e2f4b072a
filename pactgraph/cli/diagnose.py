"""`pactgraph diagnose`: whether a sender's message helps a receiver, and where it fails."""

import argparse
from pathlib import Path

from pactgraph.cli.options import add_model_options, chosen_model, given_options, positive
from pactgraph.cli.output import note, note_saved, print_result, resumable
from pactgraph.cli.step_options import DATASETS, STEP_SETTINGS, add_step_options

SUMMARY = "find whether a sender's message helps a receiver, and where it fails"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help=f"{', '.join(DATASETS[:-1])}, or steps for your own file")
    parser.add_argument("--data", metavar="FILE", type=Path, help="the data set's file")
    parser.add_argument(
        "--out", metavar="DIR", type=Path, help="where to save and resume (default: a folder in step-results/)"
    )
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    add_step_options(parser)
    probes = parser.add_argument_group("probes", "Each makes more calls for every step.")
    probes.add_argument("--recode", action="store_true", help="try the messages with their fields and actions renamed")
    probes.add_argument(
        "--replay", metavar="SPEC", action="append", default=[], help="another receiver of the messages; repeatable"
    )
    probes.add_argument("--stronger-sender", metavar="SPEC", help="another sender, to compare with")
    probes.add_argument("--budgets", metavar="N,N", type=_numbers, default=[], help="other message budgets to try")
    add_model_options(parser)


def execute(args: argparse.Namespace) -> int:
    from pactgraph.calibration.diagnosis.diagnosis import diagnose
    from pactgraph.calibration.diagnosis.wording import cautions

    settings = given_options(args, (*STEP_SETTINGS, "recode", "budgets", "out"))
    roles = ["sender", "receiver", *(role for role in ("stronger", "stronger_sender") if getattr(args, role))]
    settings |= {role: chosen_model(args, getattr(args, role)) for role in roles}
    settings["replay"] = [chosen_model(args, spec) for spec in args.replay]
    with resumable("steps"):
        found = diagnose(args.dataset, **settings)
    print_result(found, args.json)
    for caution in cautions(found.figures) if args.json else ():
        note(f"Warning: {caution}")
    note_saved(found.folder, "the page, with more examples")
    return 0 if found.figures.n else 1


def _numbers(text: str) -> list[int]:
    return [positive(each.strip()) for each in text.split(",")]
