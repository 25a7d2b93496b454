"""The manual's examples run as written, its links lead somewhere, and it leaves out no name."""

import re
import shlex
import tomllib
from pathlib import Path

import jupytext
import pytest
from typer.main import get_command

import retrodict
from retrodict import plasma, report
from retrodict.cli import app

ROOT = Path(__file__).parents[1]
MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [ROOT / "README.md", *MANUAL, *sorted(ROOT.glob("examples/*/README.md"))]
TUTORIALS = [page for page in MANUAL if page.name.startswith("tutorial-")]
MODULES = {"rd": retrodict, "plasma": plasma, "report": report}


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", read(page), re.S)


def prose(page):
    return re.sub(r"```.*?```", "", read(page), flags=re.S)


def links(page):
    """The file and the anchor of each relative link."""
    for address in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = address.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands(group, words):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{words} {name}")
        else:
            yield f"{words} {name}", command


COMMANDS = dict(commands(get_command(app), "retrodict"))


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a page's examples in a folder with a small shot, and gives the names that they made."""
    monkeypatch.chdir(tmp_path)
    plasma.simulate(".", times=4)

    def run(page):
        exec("\n".join(blocks(page, "python")), names := {})
        assert all(names[name].converged for name in ("result", "rec") if name in names)
        return names

    return run


@each([page for page in PAGES if blocks(page, "python") and page not in TUTORIALS])
def test_a_pages_examples_run_and_converge(page, run):
    run(page)


def test_the_calibration_tutorial_finds_what_it_says(run):
    names = run("docs/tutorial-calibration.md")
    first, result = names["first"], names["result"]
    assert first.converged and "trend" in first.notes[0] and not result.notes
    assert result.log_evidence > first.log_evidence + 10
    for name, truth in {"stiffness": 40, "delay": 3, "viscosity": 2000, "sigma": 1e-3}.items():
        assert result.diagnostics.loc[name, "5%"] < truth < result.diagnostics.loc[name, "95%"]


def test_the_plasma_tutorial_finds_what_it_says(run):
    rec = run("docs/tutorial-plasma.md")["rec"]
    assert rec.fringe_jumps[["chord", "fringes"]].values.tolist() == [["chord05", 1]]
    assert rec.hold_out_check["agrees"].tolist() == [True]
    (event,) = rec.events.query("probability > 0.9").itertuples()
    assert (event.mode, event.amplitude, event.frequency) == pytest.approx((3, 0.15, 40e3), rel=0.1)


@each(TUTORIALS)
def test_a_notebook_is_its_page_with_no_outputs(page):
    written, notebook = (jupytext.read(path).cells for path in (page, page.with_suffix(".ipynb")))
    assert [cell.source for cell in notebook] == [cell.source for cell in written]
    code = [cell for cell in notebook if cell.cell_type == "code"]
    assert [f"{cell.source}\n" for cell in code] == blocks(page, "python")
    assert not any(cell.outputs for cell in code)


@each(PAGES)
def test_examples_that_are_not_run_are_well_formed(page):
    for code in blocks(page, "py"):
        compile(code, page.name, "exec")
    for table in blocks(page, "toml"):
        tomllib.loads(table)
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        if (line := line.strip()).startswith("retrodict "):
            (name,) = [name for name in COMMANDS if line.startswith(name)]
            COMMANDS[name].make_context(name, shlex.split(line.removeprefix(name), comments=True))
    assert set(re.findall(r"\brd\.(\w+)", read(page))) <= set(retrodict.__all__)


@each(PAGES)
def test_links_lead_to_files_and_headings(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def test_the_index_lists_every_page_and_study():
    index = ROOT / "docs/README.md"
    wanted = {*MANUAL, *(page.parent for page in ROOT.glob("examples/*/README.md"))} - {index}
    assert wanted <= {path for path, _ in links(index)}


def test_the_api_page_has_every_public_name_and_command():
    page = prose("docs/api.md")
    for prefix, module in MODULES.items():
        assert set(re.findall(rf"`{prefix}\.(\w+)", page)) == set(module.__all__)
    assert [name for name in COMMANDS if f"`{name}" not in page] == []
