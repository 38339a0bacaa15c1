"""``dgseg evaluate``."""

import argparse
from pathlib import Path

from common.cli.startup import import_monai_alone
from common.errors import DgsegError
from common.evaluation.acceptance.requirements import SCORES, Requirement
from common.store.catalogue import find_bundle


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=_evaluate)
    parser.add_argument("bundle", metavar="BUNDLE", help="a built-in name, or a trained bundle's folder or zip")
    parser.add_argument("data", metavar="DATA", type=Path, help="a folder with images/ and labels/, or one of sites")
    parser.add_argument("-o", "--output", metavar="OUT", type=Path, required=True, help="for cases.csv and report.html")
    parser.add_argument(
        "--require",
        metavar="SCORE=LIMIT",
        action="append",
        default=[],
        help=f"exit with 1 unless the mean is this good, as in dice=0.85 or cup.dice=0.8; one of {', '.join(SCORES)}",
    )
    parser.add_argument("--sites", metavar="A,B", help="score only these sites")
    parser.add_argument("--device", default="auto", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def _evaluate(arguments: argparse.Namespace) -> int:
    requirements = [Requirement.parse(text) for text in arguments.require]
    root, output = find_bundle(arguments.bundle), arguments.output
    import_monai_alone()
    from common.data import Survey
    from common.engines.prediction.loading import load_bundle
    from common.evaluation.acceptance.evaluator import AcceptanceEvaluator
    from common.evaluation.acceptance.findings import Findings
    from common.evaluation.acceptance.page import render
    from common.evaluation.pages import PAGE, write_page
    from common.store.configs import read_config

    if (output / PAGE).exists() or (output / "cases.csv").exists():
        raise DgsegError(f"{output} already holds a {PAGE} or a cases.csv. Choose another folder with -o.")
    predictor = load_bundle(root, arguments.device)
    for requirement in requirements:
        requirement.structures(predictor.task.structures)  # Now, so that a misspelt name costs no time.
    survey = Survey(arguments.data, predictor.task, arguments.sites)
    cases = survey.cases_to_score()
    evaluator = AcceptanceEvaluator(predictor, cases, output, read_config(root, "metadata.json")["dgseg"]["training"])
    evaluator.run()
    findings = Findings(evaluator.rows, evaluator.measured, requirements)
    write_page(output / PAGE, render(findings, output, bundle=" ".join(predictor.name), survey=survey))
    print(*findings.cautions, *(sentence for _, sentence in findings.checks), findings.sentence, sep="\n")
    print(f"The report is {output / PAGE}.")
    return 0 if findings.is_passed else 1
