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
    baseline: str
    against_baseline: str
    """From the main score of the `model` and of the `baseline`."""
    promise: str
    """From the `level`, and the `coverage` on so many `rows`."""
    parts_title: str
    parts_guide: str
    plain_error: str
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
        baseline="class shares",
        against_baseline=(
            "The model is right {model} of the time; always naming the commonest class is right "
            "{baseline} of the time."
        ),
        promise=(
            "For each row it also lists the answers that are possible, and the true one should be "
            "in that set for {level} of the rows. It was for {coverage} of these {rows}."
        ),
        parts_title="Each class",
        parts_guide=(
            "Coverage is how often the set held this class when it was the true one. Precision is "
            "how often the model is right when it names the class, and recall how many of the "
            "class's rows it finds. AUC is 0.5 for guessing and 1 for a perfect ranking."
        ),
        plain_error="share of mistakes",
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
        baseline="the mean",
        against_baseline=(
            "The model is typically off by {model}; always giving the average is off by {baseline}."
        ),
        promise=(
            "For each row it also gives an interval, and the true value should be inside it for "
            "{level} of the rows. It was for {coverage} of these {rows}."
        ),
        parts_title="Low and high predictions",
        parts_guide=(
            "Coverage is how often the interval held the true value, and RMSE is the typical error."
        ),
        plain_error="typical error",
        curve_title="Quantiles",
        diagonal="each predicted quantile has the right share of the targets below it",
        size_axis="Interval width",
        error_axis="RMSE",
        expected_error_axis="Predicted standard deviation",
    ),
}
