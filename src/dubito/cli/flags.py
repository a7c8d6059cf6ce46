"""Arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A file that fit or wrap wrote.")]
Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A table (CSV, gzip, Excel, Parquet, Feather or JSON; - for standard input), a folder "
        "of images, a CoNLL file or an .npz file.",
    ),
]
ModelOut = Annotated[Path, Option("--out", "-o", metavar="MODEL", help="Where to save the model.")]
Level = Annotated[
    float, Option(metavar="P", help="The share of rows that sets or intervals should cover.")
]
Target = Annotated[
    list[str] | None,
    Option(
        metavar="COL", help="The target, if its name is not the one in training; once for each."
    ),
]
Weight = Annotated[
    str | None, Option(metavar="COL", help="The column that says how many rows each counts for.")
]
Cost = Annotated[
    list[str] | None,
    Option(
        metavar="TRUE[:DECIDED]=N",
        help="What a mistake costs, such as yes=10, or for a number each unit under=4 or over=1; "
        "may be repeated. Any other costs 1.",
    ),
]
Defer = Annotated[float | None, Option(metavar="N", help="What handing a row to a person costs.")]
ByClass = Annotated[bool, Option("--by-class", help="Make the level hold within each true class.")]
Group = Annotated[
    str | None,
    Option(
        metavar="COL",
        help="The subject of each row, if all rows will be new subjects'. By default it is looked "
        "for; none says that there is none.",
    ),
]
Time = Annotated[
    str | None,
    Option(
        metavar="COL",
        help="The date or time of each row, if all rows will be later. By default it is looked "
        "for; none says that there is none.",
    ),
]
Task = Annotated[
    str | None, Option(metavar="T", help="classification or regression; inferred if left out.")
]
Quantile = Annotated[
    list[float] | None,
    Option(metavar="P", help="For a number, add this quantile; may be repeated."),
]
Explain = Annotated[bool, Option("--explain", help="Say why, in a few words a row.")]
MaxError = Annotated[
    float | None, Option(metavar="P", help="Defer enough rows that the rest err at most so often.")
]
Confidence = Annotated[float, Option(metavar="P", help="How surely --max-error holds.")]
Masks = Annotated[
    str | None, Option(metavar="FOLDER", help="A mask for each image, with the image's name.")
]
Report = Annotated[Path | None, Option(metavar="HTML", help="Write a report.")]

_READING: dict[str, Any] = {
    "sep": Annotated[
        str | None, Option(metavar="CHAR", help="The separator: a character, tab or space.")
    ],
    "decimal": Annotated[
        str | None, Option(metavar="MARK", help="The decimal mark, where 1,234 reads in two ways.")
    ],
    "dates": Annotated[
        str | None,
        Option(
            metavar="dmy|mdy|ymd",
            help="The order in 01/02/24. With dmy:1930, years are from 1930 to 2029.",
        ),
    ],
    "missing": Annotated[
        list[str] | None,
        Option(metavar="TEXT", help="A cell that means no value; may be repeated."),
    ],
    "header": Annotated[
        bool | None, Option("--header/--no-header", help="Whether the first row holds names.")
    ],
    "skip": Annotated[int | None, Option(metavar="N", help="Pass over the first N lines.")],
    "encoding": Annotated[str | None, Option(metavar="NAME", help="Such as utf-8 or cp1250.")],
    "sheet": Annotated[str | None, Option(metavar="NAME", help="The sheet of an Excel file.")],
    "skip_broken": Annotated[
        bool | None,
        Option("--skip-broken", help="Leave out images that cannot be read, and name each."),
    ],
}


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags that settle how a file is read, as its argument `options`."""

    @functools.wraps(command)
    def run(**given: Any) -> None:
        from dubito.data.files.options import Options

        options = Options(**{name: given.pop(name) for name in _READING})
        command(**given, options=options)

    own = inspect.signature(command).parameters
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in _READING.items()
    ]
    parameters = [*(each for name, each in own.items() if name != "options"), *added]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run
