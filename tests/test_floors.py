import tomllib

from floors import PYPROJECT, floors


def test_a_floor_is_the_lower_bound():
    given = ["torch<3,>=2.11", "a-b[c]>=0.29,<1", "ruff", "dubito[onnx]"]
    assert floors(given) == ["torch==2.11", "a-b==0.29"]


def test_all_that_a_user_installs_has_a_floor():
    project = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]
    extras = [group for name, group in project["optional-dependencies"].items() if name != "dev"]
    for group in (project["dependencies"], *extras):
        assert len(floors(group)) == len(group)
