"""Questions to a catalogue of invented shots."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems.stand_in import invented
from typer.testing import CliRunner

import retrodict as rd
from retrodict import plasma
from retrodict.cli import app
from retrodict.plasma.campaigns.catalogue import publish
from retrodict.plasma.campaigns.likeness import differences, outline
from retrodict.plasma.campaigns.records import Record
from retrodict.plasma.campaigns.shot_settings import read_settings, rows_for
from retrodict.runtime.folder import RunFolder

HOSTILE = "=<b>$x$ #1"
SHOTS = {
    "shot_9": invented(modes={2: (0.15, 30e3)}),
    "shot_10": invented(modes={2: (0.16, -31e3), 3: (0.04, 50e3)}, converged=False),
    "shot_11": invented(modes={2: (0.05, 10e3)}),
    "shot_12": invented(modes={2: (0.3, 30e3)}, probability=0.6),
    HOSTILE: invented(inventory=3e19),
}
TABLE = "gas;Shot;current;label;times\nH;9;5.5;007;1\n=D;10;6;NA;2\nH;11;;1e5;3\nHe;99;1;x;4\n"


@pytest.fixture(scope="module")
def catalogue(tmp_path_factory):
    folder = tmp_path_factory.mktemp("campaign")
    with RunFolder(folder, kind="campaign", fingerprint="", settings={"quick": False}):
        for name, findings in SHOTS.items():
            Record(name, "done", findings=findings).write(folder)
            (folder / "shots" / name).mkdir(parents=True)
            (folder / "shots" / name / "report.html").touch()
        Record("broken", "failed", "<script>bad</script>").write(folder)
    (folder / "log.csv").write_text(TABLE)
    return publish(folder, folder / "log.csv")


def test_which_shots_had_a_strong_mode_and_at_what_frequency(catalogue):
    found = catalogue.with_mode(2, above=0.1)
    assert found[["shot", "frequency", "converged", "current"]].to_numpy().tolist() == [
        ["shot_9", 30e3, True, 5.5],
        ["shot_10", -31e3, False, 6.0],
    ]
    assert list(catalogue.shots.query("n2_amplitude > 0.1")["shot"]) == list(found["shot"])
    assert "shot_12" in list(catalogue.with_mode(2, 0.1, probability=0.5)["shot"])
    assert catalogue.with_mode(4).empty
    with pytest.raises(rd.InputError, match="not looked for"):
        catalogue.with_mode(5)


def test_the_summary_hides_no_failure(catalogue):
    assert not catalogue.converged
    for text in ("5 of 6 shots", "Failed: broken", "NOT converged at some times: shot_10."):
        assert text in catalogue.summary()


def test_the_users_text_stays_text(catalogue):
    shots = catalogue.shots.set_index("shot").loc[["shot_9", "shot_10", "shot_11"]]
    assert list(shots["label"]) == ["007", "NA", "1e5"]
    assert (list(shots["times_setting"]), list(shots["times"])) == ([1, 2, 3], [48] * 3)
    saved = (catalogue.folder / "shots.csv").read_text()
    assert f"'{HOSTILE}," in saved
    assert "'=D," in saved
    page = (catalogue.folder / "index.html").read_text()
    assert HOSTILE not in page
    assert "<script>bad" not in page
    assert 'href="shots/%3D%3Cb%3E%24x%24%20%231/report.html"' in page


def test_a_frame_of_settings_joins_by_its_column_or_its_index(catalogue):
    frame = pd.DataFrame({"field": [0.1, 0.2], "shot": [10.0, 9.0]})
    for table in (frame, frame.set_index("shot")):
        assert list(catalogue.joined(table).with_mode(2, 0.1)["field"]) == [0.2, 0.1]


def test_rows_are_found_by_name_file_or_number_but_never_by_a_doubtful_number():
    table = read_settings(pd.DataFrame({"shot": ["a", "b.csv", "7", "8"], "row": range(4)}))
    rows = rows_for(["a", "b", "c2w_0007", "left8", "right8", "other"], table)["row"]
    np.testing.assert_array_equal(rows, [0, 1, 2, np.nan, np.nan, np.nan])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a table"),
        ("shot,a\n1,2,3", "not a table"),
        ("shot\n1\n1", "twice"),
        ("a,a", "own"),
    ],
)
def test_a_bad_table_of_settings_is_named(tmp_path, text, message):
    (tmp_path / "log.csv").write_text(text)
    with pytest.raises(rd.InputError, match=f"log.csv.*{message}"):
        read_settings(tmp_path / "log.csv")


def test_the_nearest_shot_has_the_same_mode(catalogue):
    near = catalogue.like("shot_9")
    assert list(near["shot"].iloc[[0, -1]]) == ["shot_10", HOSTILE]
    assert near["amplitudes"][0] == pytest.approx(np.hypot(0.01, 0.04) / 0.05)
    assert near["distance"][0] < 1 < near["distance"][1]
    with pytest.raises(rd.InputError, match="Did you mean 'shot_9'"):
        catalogue.like("shot9")


@given(st.lists(st.booleans(), min_size=2, max_size=40), st.floats(0.1, 10))
def test_untrusted_times_leave_no_mark_on_an_outline(trusted, size):
    trusted = np.array(trusted)
    names = "inventory", "position", "amplitude", "frequency"
    outlines = [
        outline(np.arange(len(trusted)), dict.fromkeys(names, values[:, None]), trusted)
        for values in (np.where(trusted, size, wild) for wild in (np.nan, 1e9))
    ]
    distance = differences(*outlines)["distance"]
    assert distance == 0 or (np.isnan(distance) and not trusted.any())


def test_a_plot_puts_one_column_against_another(catalogue):
    (axes,) = catalogue.plot("current", "n2_amplitude").axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("current", "n2_amplitude")
    assert sorted(tuple(xy) for line in axes.lines for xy in line.get_xydata()) == [
        (5.5, 0.15),
        (6, 0.16),
    ]
    with pytest.raises(rd.InputError, match="Did you mean 'current'"):
        catalogue.plot("curent")


def test_the_command_answers_in_csv(catalogue):
    arguments = ["plasma", "catalogue", str(catalogue.folder), "--mode", "2", "--above", "0.1"]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert list(pd.read_csv(io.StringIO(result.stdout))["frequency"]) == [30e3, -31e3]
    assert "Failed: broken" in result.stderr
    assert plasma.load_catalogue(catalogue.folder).shots.equals(catalogue.shots)
