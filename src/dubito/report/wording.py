"""What a report shows and says for each task."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Wording:
    """Scores go by their names in the results. Sentences are for `str.format`."""

    summary_scores: tuple[str, ...]
    shift_scores: tuple[str, ...]
    corruption_scores: tuple[str, ...]
    sweep_scores: tuple[str, ...]
    glossary: str
    honesty: str
    """Of a `method`, from its mean scores."""
    shift_guide: str
    examples_guide: str
    uncertainty_axis: str
    risk_axis: str

    calibration_detail: str
    """The entry of a cell's detail that the calibration figure draws."""
    calibration_title: str
    calibration_axes: tuple[str, str]
    calibration_guide: str

    # The report on one table.
    regions: str
    truth: str
    baseline: str
    against_baseline: str
    """From the main score of the `model` and of the `baseline`."""
    curve_title: str
    diagonal: str
    size_axis: str
    error_axis: str
    expected_error_axis: str


WORDINGS = {
    "classification": Wording(
        summary_scores=("accuracy", "nll", "ece"),
        shift_scores=("accuracy", "confidence", "nll", "ece", "disagreement"),
        corruption_scores=("accuracy", "nll", "ece"),
        sweep_scores=("ece", "accuracy"),
        glossary="ECE is the gap between confidence and accuracy.",
        honesty="{method} is {confidence:.0%} sure on average and right {accuracy:.0%} of the time",
        shift_guide=(
            "As accuracy falls, an honest model's confidence falls with it, which keeps NLL and "
            "ECE low. Disagreement between members is what lets an ensemble notice."
        ),
        examples_guide=(
            "its confidence. A cross marks a wrong answer; a low confidence there is honest."
        ),
        uncertainty_axis="Entropy (nats)",
        risk_axis="Error rate",
        calibration_detail="reliability",
        calibration_title="Reliability",
        calibration_axes=("Confidence", "Accuracy"),
        calibration_guide=(
            "On the dotted diagonal, confidence equals accuracy; below it the model is "
            "overconfident. Seeds are pooled, and bins of under {fewest} rows are left out."
        ),
        regions="sets",
        truth="class",
        baseline="class shares",
        against_baseline=(
            "The model is right {model} of the time; always naming the commonest class is right "
            "{baseline} of the time."
        ),
        curve_title="Reliability",
        diagonal="confidence equals accuracy; below it the model is overconfident",
        size_axis="Classes in a set",
        error_axis="Error rate",
        expected_error_axis="Error rate that it expects",
    ),
    "regression": Wording(
        summary_scores=("rmse", "nll", "crps", "coverage"),
        shift_scores=("rmse", "nll", "coverage", "width"),
        corruption_scores=("rmse", "nll", "coverage"),
        sweep_scores=("rmse", "coverage"),
        glossary="CRPS is an error of the whole distribution, in the target's units.",
        honesty=(
            "{method} has an RMSE of {rmse:.3g}, and its 90% intervals hold {coverage:.0%} of the "
            "targets"
        ),
        shift_guide="As the error grows, honest intervals widen, so their coverage stays near 90%.",
        examples_guide="its 90% interval. A cross marks an interval that misses.",
        uncertainty_axis="Predicted standard deviation",
        risk_axis="Mean squared error",
        calibration_detail="quantiles",
        calibration_title="Calibration",
        calibration_axes=("Predicted quantile", "Targets below it"),
        calibration_guide=(
            "On the dotted diagonal, each predicted quantile has the right share of the targets "
            "below it. A curve that is flatter in the middle means intervals that are too narrow."
        ),
        regions="intervals",
        truth="target",
        baseline="the mean",
        against_baseline="The model's RMSE is {model}; always giving the mean has {baseline}.",
        curve_title="Quantiles",
        diagonal="each predicted quantile has the right share of the targets below it",
        size_axis="Interval width",
        error_axis="RMSE",
        expected_error_axis="Predicted standard deviation",
    ),
}
