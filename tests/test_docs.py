import ast
import re
import runpy
import shlex
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import typer
from scenes import scenes, tagged
from sklearn.ensemble import RandomForestClassifier
from support import Small
from tiny_backbones import sentences

import dubito
from dubito import Classifier, Prediction, Regressor, cli, methods, metrics
from dubito.evaluation.study.named import presets
from dubito.evaluation.study.spec import parse_study
from dubito.methods.settings import Settings
from dubito.model.prepared import PreparedFit

ROOT = Path(__file__).parents[1]
PAGES = {"README": ROOT / "README.md"} | {
    page.relative_to(ROOT / "docs").with_suffix("").as_posix(): page
    for page in sorted(ROOT.glob("docs/**/*.md"))
}
# tests/test_plugins.py installs and runs that page's code.
FRAGMENTS = [name for name in PAGES if name not in ("README", "index", "wrap", "add-a-method")]
TORCHRUNS_FLAGS = {"--nproc-per-node", "--nnodes", "--node-rank", "--master-addr"}


def read(name):
    return PAGES[name].read_text(encoding="utf-8")


def blocks(name, language=r"python|sh"):
    return re.findall(rf"```({language})\n(.*?)```", read(name), re.DOTALL)


def with_every_value_named(code):
    """Compiled so that a bare expression leaves its value behind too."""
    tree = ast.parse(code)
    for place, line in enumerate(tree.body):
        if isinstance(line, ast.Expr):
            tree.body[place] = ast.Assign([ast.Name(ast.unparse(line), ast.Store())], line.value)
    return compile(ast.fix_missing_locations(tree), "page", "exec")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a page's Python and its commands in turn, and gives the names that it made."""
    monkeypatch.chdir(tmp_path)

    def run(page, **names):
        for language, code in blocks(page):
            if language == "python":
                exec(with_every_value_named(code), names)
            for line in code.splitlines() if language == "sh" else ():
                monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True))
                with pytest.raises(SystemExit, match=r"^0$"):
                    cli.main()
        return names

    return run


def test_the_readmes_code_shows_what_it_claims(run):
    names = run("README")
    p, right = names["p"], names["p"].point == names["y_test"]
    assert right.mean() > 0.9
    assert p.total[~right].mean() > 3 * p.total[right].mean()
    assert "Under rotation" in Path("report.html").read_text(encoding="utf-8")


def test_the_start(run, monkeypatch, short_searches):
    monkeypatch.setattr("dubito.methods.blend.networks._timed", lambda p, *_: p.using(epochs=10))
    Path("study.toml").write_text(blocks("index", "toml")[0][1], encoding="utf-8")
    names = run("index")
    assert names["target"][350:].between(names["lower"], names["upper"]).mean() > 0.8
    written = Path("predictions.csv").read_text(encoding="utf-8").splitlines()
    assert (len(written), written[0]) == (93, ",".join(names["answers"]))
    assert (names["p"].point == names["y_test"]).mean() > 0.85
    assert len(Path("runs/first/costs.csv").read_text(encoding="utf-8").splitlines()) == 7


def test_a_model_that_you_have(run):
    names = run("wrap")
    assert names["answers"]["prediction"].to_numpy() == pytest.approx(
        names["reg"].predict(names["X"][400:])
    )
    assert len(Path("answers.csv").read_text(encoding="utf-8").splitlines()) == 43


@pytest.fixture(scope="module")
def taken_for_granted(digits):
    """What the reference pages' fragments assume that the reader has."""
    X, y = np.random.default_rng(0).random((240, 4)), np.arange(240) % 3
    quick = {"method": "single", "epochs": 1}
    table = {"X": X, "y": y, "X_new": X, "X_recent": 1 - X, "y_recent": y, "X_cal": 1 - X}
    table |= {"reg": Regressor(**quick).fit(X, y), "clf": Classifier(**quick).fit(X, y)}
    table |= {"MyNet": Small, "trained": Small(), "model": Small(), "model_a": Small(2)}
    table |= {"model_b": Small(2), "ModelB": lambda: Small(2), "y_cal": ["cat", "dog"] * 120}
    table |= dict(zip(["texts", "labels"], sentences(60), strict=True), new_texts=["more rain"])
    table |= {"logits": X, "probs": np.full((2, 240, 2), 0.5), "means": y, "variances": 1}
    tools = (dubito, methods, metrics, Prediction, RandomForestClassifier)
    table |= {tool.__name__.split(".")[-1]: tool for tool in tools}
    X, y = digits.X_train[:240], digits.y_train[:240]
    images = {"X": X, "y": y, "X_test": X, "y_test": y, "X_other": 1 - X, "X_deployed": X / 2}
    images = table | images | {"clf": Classifier(**quick).fit(X, y)}
    dense = dict(zip(["images", "masks"], scenes(120), strict=True), dubito=dubito)
    dense |= dict(zip(["sentences", "tags"], tagged(60), strict=True), depths=dense["images"][:, 0])
    return {"studies": images, "dense": dense}, table


@pytest.mark.parametrize("page", [page for page in FRAGMENTS if blocks(page)])
def test_the_fragments_make_sound_models(run, taken_for_granted, monkeypatch, page, short_searches):
    length, fit, models = Settings.length, PreparedFit.run, []
    monkeypatch.setattr(Settings, "length", lambda s, rows: length(replace(s, epochs=2), rows))
    monkeypatch.setattr(
        PreparedFit, "run", lambda *a: models.append((a[0], fit(*a))) or models[-1][1]
    )
    monkeypatch.setattr("dubito.evaluation.comparison.page.render", lambda *arguments: "")
    special, usual = taken_for_granted
    given = special.get(page, usual)
    names = run(page, **given)
    made = [v for name, v in names.items() if name != "__builtins__" and v is not given.get(name)]
    assert made or models
    assert len(models) >= sum(code.count(".fit(") for _, code in blocks(page))
    for estimator in (value for value in made if isinstance(value, Classifier | Regressor)):
        methods.parse(Settings(**estimator.get_params(deep=False)).method)
    predictions = [value for value in made if isinstance(value, Prediction)]
    predictions += [model.fitted.predict(job.data.train.head(4)) for job, model in models]
    assert all(np.isfinite(p.total).all() for p in predictions)


def test_the_study_files_in_the_docs_are_valid():
    texts = [text for _, text in blocks("studies", "toml")]
    studies = [parse_study(tomllib.loads(text), "") for text in texts]
    assert any(entry.select for entry in studies[0].entries)


def test_everything_on_offer_is_documented():
    generated = runpy.run_path(ROOT / "docs/generate.py")["on_page_markdown"]
    shown = set(re.findall(r"--[\w-]+", generated(read("commands"))))
    commands = typer.main.get_command(cli.app).commands.values()
    flags = {flag for command in commands for each in command.params for flag in each.opts}
    assert {flag for flag in flags if flag.startswith("--")} <= shown
    manual = "".join(read(page) for page in PAGES if page != "architecture")
    assert set(re.findall(r"(?<=[` ])--[a-z][\w-]+", manual)) - shown <= TORCHRUNS_FLAGS
    for page, names in {"methods": methods.names(), "studies": presets()}.items():
        assert [name for name in names if f"`{name}`" not in read(page)] == []


def test_the_links_outside_the_manual_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("benchmarks/*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else [""]
            slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in slugs, f"{page.name}: {path}#{anchor}"
