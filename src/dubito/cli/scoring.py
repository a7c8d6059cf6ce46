"""`dubito evaluate` and `dubito calibrate`: the commands that read labelled rows."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from dubito import shifts
from dubito.cli.console import say, say_report, show
from dubito.cli.costs import Deciding
from dubito.cli.dense import scoring as dense
from dubito.cli.labelled import Labelled
from dubito.cli.predicting import policy_of
from dubito.errors import ColumnWarning, DubitoError, counted
from dubito.evaluation.comparison.cell import CLEAN
from dubito.evaluation.comparison.trials import Subject, TestData
from dubito.evaluation.evaluate import compare_each, page_on
from dubito.evaluation.one_model.assessing import assess, assess_predictions
from dubito.evaluation.one_model.findings import Assessment, Scores
from dubito.evaluation.results import Results
from dubito.model.calibrating import calibrated, updated
from dubito.model.file import write_model
from dubito.model.predict_table import GUARANTEE
from dubito.process import ignoring_warnings
from dubito.report.page import write_page
from dubito.report.text import aligned
from dubito.uncertainty.calibration.wild_targets import wild_targets
from dubito.uncertainty.scored import Scored

_MOST_GROUPS = 50


def evaluate(
    rows: Labelled,
    level: float,
    deciding: Deciding,
    shift_names: Sequence[str],
    report: Path | None,
    as_json: bool,
) -> None:
    if rows.model.dense:
        policy_of(rows.model, deciding)  # It refuses any costs.
        dense.evaluate(rows, level, shift_names, report, as_json)
        return
    chosen = shifts.parse(list(shift_names))
    inputs = rows.model.inputs
    if chosen and not inputs.reads_images_alone:
        raise DubitoError(
            "--shift alters images, and this model reads a table or texts. Leave it out: evaluate "
            "on rows from another time or place instead, and the columns that drifted are named."
        )
    policy = policy_of(rows.model, deciding)
    x, y, by, weight, numbers, known_share = rows.read()
    each = assess(rows.model, x, y, level, by, weight=weight, policy=policy, numbers=numbers)
    each = [_with_new_classes(found, known_share) for found in each]
    for warning in dict.fromkeys(warning for found in each for warning in found.warnings):
        say(f"Warning: {warning}")
    on_action = policy or rows.model.conformal.of_classes()
    shifted = pd.DataFrame()
    if chosen or (report and inputs.spec.is_image and not inputs.backbones and not on_action):
        subject = Subject(rows.model, rows.model.params.get("random_state"))
        test = TestData(x, y, chosen, weight=weight)
        results = Results(*compare_each({rows.model.method: subject}, test))
        shifted = results.to_frame().query(f"shift != {CLEAN!r}")
        if report:
            results.to_html(report)
    elif report:
        write_page(report, page_on(each, rows.name))
    contents = {}
    for found in each:
        own = shifted[shifted["method"] == found.target] if found.target and chosen else shifted
        contents[found.target] = found.to_json()
        if chosen:
            levels = own.drop(columns=["method", "seed"])
            contents[found.target]["shifts"] = json.loads(levels.to_json(orient="records"))
        if not as_json:
            _tabulate(found, own)
    if as_json:
        show(json.dumps(contents.get(None, {"targets": contents}), indent=2))
    for note in each[0].notes:
        say(note)
    if report:
        say_report(report)


def calibrate(rows: Labelled, out: Path) -> None:
    if rows.model.dense:
        dense.calibrate(rows, out)
        return
    x, y, groups, weight, *_ = replace(rows, usual_by=rows.model.group_column).read()
    model = calibrated(rows.model, x, y, weight, groups)
    if model.conformal.shortfall(0.9):
        raise DubitoError(
            f"{rows.path} has {counted(len(y), 'labelled row')}, and a level of 0.9 needs at least "
            "9. Label more; a few hundred give steady coverage."
        )
    write_model(out, model)
    with ignoring_warnings(ColumnWarning):
        whole = Scored(rows.model.distribution(x), rows.model.likelihood.as_trained(y), weight)
    kept = whole.take(~wild_targets(rows.model.likelihood, whole)).each_target()
    each = zip(rows.model.views().items(), model.views().values(), kept, strict=True)
    for (name, old), new, scored in each:
        before, after = assess_predictions(old, scored), assess_predictions(new, new.held_out[0])
        table = aligned(before.table({"before": before.scores, "after": after.scores}))
        target = f" for {name!r}" if name else ""
        show(f"Scores{target} on the {after.rows:,} calibration rows:\n{table}")
    say(f"Saved {out}. {GUARANTEE}")


def update_with(rows: Labelled, out: Path) -> None:
    rows.model.check_not_dense("--update")
    x, y, *_ = rows.read()
    model = updated(rows.model, x, y)
    write_model(out, model)
    for before, after in zip(assess(rows.model, x, y), assess(model, x, y), strict=True):
        names = [name for name in after.scores if name in ("coverage", "width", "set_size")]
        pairs = {"before": before, "after": after}.items()
        table = after.table({when: {n: found.scores[n] for n in names} for when, found in pairs})
        show(f"Scores{_for(before)} on the {counted(len(y), 'new row')}:\n{aligned(table)}")
    say(
        f"Saved {out}. Coverage now holds in the long run, as long as each new label is given once "
        "and lies within any limits of the model's."
    )


def _with_new_classes(found: Assessment, known_share: float) -> Assessment:
    """With the rows of classes that the model lacks counted as wrong, and as not covered."""
    if known_share == 1:
        return found

    def counting(scores: Scores) -> Scores:
        lowered = scores.keys() & {"accuracy", "coverage"}
        return scores | {name: known_share * scores[name] for name in lowered}

    warning = (
        f"The accuracy and the coverage count the {1 - known_share:.1%} of rows whose class the "
        "model lacks as mistakes. All else is for the other rows. Fit again with those classes."
    )
    scores, baseline = counting(found.scores), counting(found.baseline)
    return replace(found, scores=scores, baseline=baseline, warnings=(warning, *found.warnings))


def _for(found: Assessment) -> str:
    return f" for {found.target!r}" if found.target else ""


def _tabulate(found: Assessment, shifted: pd.DataFrame) -> None:
    show(
        f"Scores{_for(found)} on {counted(found.rows, 'row')}:\n{aligned(found.against_baseline())}"
    )
    show(found.breakdown_text())
    if found.groups:
        table = found.by_group(_MOST_GROUPS)
        show(f"\n{aligned(table)}")
        if len(found.groups) > _MOST_GROUPS:
            show(f"The largest {_MOST_GROUPS} of {len(found.groups):,} groups; --json has all.")
    if len(shifted):
        names = [name for name in found.baseline if name in shifted]
        levels = {
            f"{row['shift']} {row['level']:g}": dict(row[names]) for _, row in shifted.iterrows()
        }
        show(f"\n{aligned(found.table(levels))}")
