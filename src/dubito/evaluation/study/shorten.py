"""Cutting a study down from the command line."""

from collections.abc import Sequence
from dataclasses import replace

from dubito.errors import DubitoError, check_choice, check_count, counted
from dubito.evaluation.study.entries import Entry, checked
from dubito.evaluation.study.spec import Study, Suite


def shorten_all(suite: Suite, only: Sequence[str] = (), **cuts: int | None) -> Suite:
    """`shorten` for each study. `only` may name data sets as well as methods."""
    families = {entry.family: None for study in suite.studies for entry in study.entries}
    names = [study.data for study in suite.studies]
    for name in only:
        check_choice("method or data set of this study", name, [*families, *names])
    picks_data, picks_methods = set(only) & set(names), set(only) & set(families)
    studies = []
    for study in suite.studies:
        chosen = [entry.family for entry in study.entries if entry.family in only]
        if (study.data in only or not picks_data) and (chosen or not picks_methods):
            studies.append(shorten(study, only=chosen, **cuts))
    if not studies:
        raise DubitoError("None of those methods runs on those data sets. Change --only.")
    return replace(suite, studies=tuple(studies))


def shorten(
    study: Study,
    epochs: int | None = None,
    seeds: int | None = None,
    rows: int | None = None,
    test_rows: int | None = None,
    only: Sequence[str] = (),
) -> Study:
    """The study with less to do, and a note of each cut. Schedules follow the run's length."""
    flags = {"--epochs": epochs, "--seeds": seeds, "--rows": rows, "--test-rows": test_rows}
    for flag, value in flags.items():
        if value is not None:
            check_count(flag, value, 2 if flag.endswith("rows") else 1)
    families = dict.fromkeys(entry.family for entry in study.entries)
    for name in only:
        check_choice("method of this study", name, families)
    entries = [entry for entry in study.entries if not only or entry.family in only]
    usual = list(dict.fromkeys(str(entry.settings.get("epochs", "auto")) for entry in entries))
    most_seeds = max(len(entry.seeds) for entry in entries)

    cuts = []
    if epochs and usual != [str(epochs)]:
        cuts.append(f"{counted(epochs, 'epoch')} in place of {' or '.join(usual)}")
    if seeds and seeds < most_seeds:
        cuts.append(f"{seeds} of its {most_seeds} seeds")
    if rows:
        cuts.append(f"at most {rows} training rows")
    if test_rows:
        cuts.append(f"at most {test_rows} test rows")
    if only and len(set(only)) < len(families):
        cuts.append(f"{len(set(only))} of its {len(families)} methods")

    def cut(entry: Entry) -> Entry:
        settings = checked(entry.settings | ({"epochs": epochs} if epochs else {}))
        return replace(entry, settings=settings, seeds=entry.seeds[:seeds])

    return replace(
        study,
        entries=tuple(map(cut, entries)),
        rows=min(filter(None, [rows, study.rows]), default=None),
        test_rows=min(filter(None, [test_rows, study.test_rows]), default=None),
        cuts=tuple(cuts),
    )
