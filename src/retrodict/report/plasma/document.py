"""The order, captions and tables of a plasma report."""

from collections.abc import Iterator
from pathlib import Path

from retrodict.plasma.instruments import Instrument, Magnetics
from retrodict.plasma.machine import Machine
from retrodict.plasma.reconstruction import Reconstruction
from retrodict.plasma.summary import VISIBLE
from retrodict.report.page import Section, render_page
from retrodict.report.plasma import convergence, rotation, shape, signals
from retrodict.report.plasma.view import View

_BANDS = "Bands hold 50% and 90% of the draws."
_UNITS = {"max_frequency": "Hz", "max_rate": "Hz", "window": "samples"} | dict.fromkeys(
    ("centre", "centre_sd", "radial_length"), "m"
)


def write_report(rec: Reconstruction, path: Path) -> None:
    """Write one HTML page that needs no other file and no network."""
    page = render_page(
        title=f"{rec.shot} on {rec.machine.name}",
        summary=rec.summary(),
        converged=rec.converged,
        sections=_sections(View(rec)),
        settings={"Machine": _machine_rows(rec.machine), "Prior": _prior_rows(rec.machine)},
    )
    path.write_text(page, encoding="utf-8")


def _sections(view: View) -> Iterator[Section]:
    machine = view.rec.machine
    over_time = _time_note(view)
    lines = " and ".join(
        f"{colour} lines are {_name(instrument)} channels"
        for instrument, colour in zip(machine.line_instruments, ("White", "orange"), strict=False)
    )
    yield Section(
        "Cross-section",
        f"{_instant_note(view)} The circle is the wall. {lines}. Each draw is one plasma that "
        "could have given the readings.",
        shape.cross_section(view),
    )
    yield Section(
        "Radial profile",
        f"The mean on circles about the plasma's centre. {_BANDS} {over_time}",
        shape.profile(view),
    )
    prior = "sd" if machine.prior.centre_sd else "largest sd, an eighth of the wall radius"
    if view.rec.diagnostics["free_form"].any():
        prior += ". A free-form field's centre is its centroid, which that prior does not hold"
    yield Section(
        "Centre",
        f"Dots are draws at {view.when}. The cross is the prior's centre, and the dashed circle "
        f"its {prior}. {_BANDS} {over_time}",
        shape.centre(view),
    )
    yield Section(
        "Modes",
        f"Amplitudes are relative to the profile. {_BANDS} Frequencies are single draws: two "
        "branches mean that the direction is not settled. They fade to grey where the amplitude is "
        f"below {VISIBLE} (dotted) or there is next to no plasma, and free-form times have none. "
        f"Shapes end where the profile falls to {rotation.EDGE:.0%} of its peak. {over_time}",
        rotation.modes(view),
    )
    for instrument in machine.instruments:
        yield Section(
            f"Fit to the {_name(instrument)} channels",
            _traces_note(view, instrument),
            signals.traces(view, instrument),
        )
    yield Section(
        "Diagnostics",
        "The lowest effective sample size (ESS) and the highest R-hat over the field, the centre "
        "and the amplitudes. The misfit is the RMS residual over the largest signal at that time, "
        f"so it is large where there is little plasma. {_shading_note(view)}",
        convergence.diagnostics(view),
    )


def _instant_note(view: View) -> str:
    state = view.rec.diagnostics.isel(time=view.position)
    verdict = "converged" if state["converged"] else "did NOT converge"
    form = " The field is free-form there." if state["free_form"] else ""
    return f"At {view.when}, chosen for holding much plasma. This time {verdict}.{form}"


def _shading_note(view: View) -> str:
    table = view.rec.diagnostics
    notes = {
        "Orange marks the times that did not converge.": not table["converged"].all(),
        "Grey marks the free-form times.": table["free_form"].any(),
    }
    return " ".join(note for note, applies in notes.items() if applies)


def _time_note(view: View) -> str:
    shown, count = len(view.picks), len(view.time)
    thinned = f"Of the {count} times, {shown} are drawn. " if shown < count else ""
    return thinned + _shading_note(view)


def _traces_note(view: View, instrument: Instrument) -> str:
    notes = ["Dots are readings, and blue is the fit. Each row is drawn about its own median."]
    if len(view.time) > signals.MOST_POINTS:
        notes.append("Over the whole shot, grey is the readings' range and blue the fit's.")
    if len(instrument.names) > signals.MOST_TRACES:
        notes.append(
            f"The rows are some of the {len(instrument.names)} channels, the worst-fitting among "
            "them; the lower panels cover all."
        )
    notes.append("A good fit leaves pale residuals with no pattern. Missing readings are grey.")
    return " ".join(notes)


def _name(instrument: Instrument) -> str:
    return "magnetic" if isinstance(instrument, Magnetics) else instrument.kind.replace("_", "-")


def _machine_rows(machine: Machine) -> dict[str, str]:
    rows = {"name": machine.name, "wall_radius": f"{machine.wall_radius:g} m"}
    for instrument in machine.instruments:
        terms = [
            f"{term} {'by channel' if isinstance(value, tuple) else format(value, 'g')}"
            for term, value in instrument.noise or ()
            if value
        ]
        noise = ", ".join(terms) or "fitted"
        rows[instrument.kind] = f"{len(instrument.names)} channels; noise: {noise}"
    return rows


def _prior_rows(machine: Machine) -> dict[str, str]:
    def text(name: str, value: object) -> str:
        if value is None:
            return "follows the shot"
        number = format(value, "g") if isinstance(value, float) else value
        return f"{number} {_UNITS.get(name, '')}".strip()

    return {name: text(name, value) for name, value in machine.prior}
