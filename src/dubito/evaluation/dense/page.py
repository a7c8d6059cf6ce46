"""The report on a model that answers for each pixel or word."""

import numpy as np

from dubito.data.dense.pictures import colours_of
from dubito.evaluation.dense.examples import DOUBTFUL
from dubito.evaluation.one_model.findings import Assessment
from dubito.evaluation.one_model.page import technical_sections
from dubito.report.page import dated, template
from dubito.report.text import show_score
from dubito.uncertainty.likelihoods.dense import Dense

_MOST_PARTS = 40


def render(found: Assessment, likelihood: Dense, source: str | None = None) -> str:
    """With every image inside it."""
    unit, classes = "pixel" if likelihood.of_images else "word", likelihood.labels
    colours = ("#" + bytes(colour).hex() for colour in colours_of(classes))
    return template("evaluation/dense/page.html").render(
        found=found,
        unit=unit,
        row="image" if likelihood.of_images else "sentence",
        finding=_finding(found, unit),
        parts=found.by_part(_MOST_PARTS),
        legend=[*zip(map(str, classes), colours, strict=True)][:_MOST_PARTS],
        examples=found.examples(),
        show_error=lambda error: (
            f"{error:.1%} wrong" if len(classes) else f"RMSE {np.sqrt(error):.3g}"
        ),
        doubtful=f"{DOUBTFUL:.0%}",
        scores=list(zip(*found.against_baseline(), strict=True)),
        technical=list(technical_sections(found)),
        **dated(source),
    )


def _finding(found: Assessment, unit: str) -> tuple[str, str]:
    assert found.breakdown
    shown = {name: show_score(name, value) for name, value in found.scores.items()}
    level = f"{100 * found.level:g}%"
    if "rmse" in shown:
        baseline = show_score("rmse", found.baseline["rmse"])
        return (
            f"The model is typically off by {shown['rmse']} at a {unit}; always giving the average "
            f"is off by {baseline}.",
            f"Its {level} intervals held the truth for {shown['coverage']} of the {unit}s.",
        )
    main = f"The model is right for {shown['accuracy']} of the {unit}s"
    if "miou" in shown:
        main += f", and its mIoU is {shown['miou']}"
    if "entity_f1" in shown:
        main += f", and its entity F1 is {shown['entity_f1']}"
    name, worst = min(found.breakdown.parts.items(), key=lambda pair: pair[1]["coverage"])
    return f"{main}.", (
        f"For each {unit} it also lists the classes that are possible, and the true one should be "
        f"in that set {level} of the time. It was for {shown['coverage']} of the {unit}s in these "
        f"{found.rows:,} rows, and for {worst['coverage']:.1%} in the class that is covered worst, "
        f"{name[:40]!r}."
    )
