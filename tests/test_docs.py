import re
import tomllib
from pathlib import Path

from dubito import Classifier, methods
from dubito.study.spec import parse_study, presets

ROOT = Path(__file__).parents[1]


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", read(name), re.DOTALL)


def test_the_readmes_code_runs_and_shows_what_it_claims(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    (code,) = blocks("README.md", "python")
    exec(code, names)
    p, right = names["p"], names["p"].point == names["y_test"]
    assert right.mean() > 0.9
    assert p.total[~right].mean() > 3 * p.total[right].mean()
    assert "Under rotation" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_study_files_in_the_docs_are_valid():
    studies = [parse_study(tomllib.loads(text), "") for text in blocks("docs/studies.md", "toml")]
    assert any(entry.select for study in studies for entry in study.entries)


def test_everything_on_offer_is_documented():
    for page, names in {
        "methods": methods.names(),
        "estimators": Classifier().get_params(),
        "studies": presets(),
    }.items():
        assert [name for name in names if f"`{name}`" not in read(f"docs/{page}.md")] == []


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
