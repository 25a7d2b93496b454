"""The order, captions and tables of a plasma report."""

from collections.abc import Iterator

from retrodict.plasma.instruments import Instrument, Magnetics
from retrodict.plasma.machine import Machine
from retrodict.plasma.reconstruction import Reconstruction
from retrodict.report.document import Report
from retrodict.report.page import Section
from retrodict.report.plasma import findings, history, player, signals
from retrodict.report.plasma.view import IN_FULL, View

_UNITS = {"max_frequency": "Hz", "max_rate": "Hz", "window": "samples"} | dict.fromkeys(
    ("centre", "centre_sd", "radial_length"), "m"
)


def plasma_report(rec: Reconstruction) -> Report:
    view = View(rec)
    parts = _plasma(view), _findings(view), _fits(view), _checks(view)
    return Report(
        f"{rec.shot} on {rec.machine.name}{' (approximate)' * rec.approximate}",
        rec.summary(),
        rec.converged and not rec.approximate,
        [section for part in parts for section in part],
        {"Machine": _machine_rows(rec.machine), "Prior": _prior_rows(rec.machine)},
    )


def _plasma(view: View) -> Iterator[Section]:
    rec = view.rec
    if rec.has_draws:
        yield Section("Cross-section", _player_caption(view), player.player(view))
    dots = "single draws" if history.shows_draws(view) else "each time's 5%, 50% and 95% points"
    yield Section(
        "Modes",
        "Amplitudes are relative to the profile, with 90% bands. The shaded probability is that of "
        f"passing {rec.machine.prior.event_threshold:g} (dashed). Frequencies are {dots}: two "
        "branches mean that the direction is not settled. They are grey where the mode is probably "
        "absent, and free-form times have none. Drag across any figure over time to zoom, and "
        f"double-click to go back{'; a click moves the slider' * rec.has_draws}.{_thinned(view)}",
        history.modes(view),
    )
    caption = "The inventory is the field's integral over the section. Bands hold 90% of the draws."
    caption += " A wobble shows in the centre's path, more than in the amplitude of n = 1."
    if rec.has_draws and len(view.frames) < rec.time.size:
        caption += " The profile is shown at the slider's times only."
    yield Section("Profile and centre", caption, history.bulk(view))


def _player_caption(view: View) -> str:
    lines = " and ".join(
        f"{colour} lines are {_name(instrument)} channels"
        for instrument, colour in zip(
            view.rec.machine.line_instruments, ("White", "orange"), strict=False
        )
    )
    count = view.movie.index.sizes["draw"]
    caption = (
        f"Each draw is one plasma that could have given the readings. {lines}. The mean and the "
        f"standard deviation are of {min(count, player.SECTION_DRAWS)} draws. Bands hold 50% and "
        "90% of the draws, and 90% for modes. Black dots are draws of the centre, and grey ones "
        "its mean at other times."
    )
    if len(view.frames) < view.rec.time.size:
        caption += (
            f" The slider holds {len(view.frames)} of the {view.rec.time.size:,} times, so a "
            f"rotation can be followed only in the {IN_FULL} about the first picture. For another "
            "stretch, use retrodict report with --from and --to."
        )
    return caption


def _thinned(view: View) -> str:
    shown, count = len(view.picks), view.rec.time.size
    text = f" Of the {count:,} times, {shown:,} are drawn: the worst-fitting of each stretch."
    return text if shown < count else ""


def _findings(view: View) -> Iterator[Section]:
    rec, chart = view.rec, findings.timeline(view)
    yield Section("Timeline", "" if chart else "No event, fringe jump or fault was found.", chart)
    tables = {
        "Events": (rec.events, "An ambiguity names what the instruments cannot settle."),
        "Fringe jumps": (rec.fringe_jumps, "They were repaired before the fit."),
        "Faults": (rec.faults, ""),
    }
    for heading, (table, caption) in tables.items():
        if len(table):
            yield Section(heading, caption, findings.timed(table))
    if names := signals.mended(view):
        caption = "Readings that could not be repaired were left out of the fit."
        yield Section("Repairs", caption + _first(names), signals.singles(view, names))


def _fits(view: View) -> Iterator[Section]:
    if names := view.rec.held_out:
        caption = "The fit never saw these readings, so agreement is a real test of it."
        yield Section("Held out", caption + _first(names), signals.singles(view, names))
    for instrument in view.rec.machine.instruments:
        caption = "A good fit leaves pale residuals with no pattern. Missing readings are grey."
        if len(instrument.names) > signals.MOST_TRACES:
            caption += (
                f" The rows are some of the {len(instrument.names)} channels, the worst-fitting "
                "among them; the residuals cover all."
            )
        yield Section(f"Fit: {_name(instrument)}", caption, signals.traces(view, instrument))


def _first(names: list[str] | tuple[str, ...]) -> str:
    most = signals.MOST_SINGLES
    return f" These are the first {most} of {len(names)} channels." if len(names) > most else ""


def _checks(view: View) -> Iterator[Section]:
    if view.rec.has_draws:
        caption = (
            "Draws from all over the shot. A posterior far out in its prior's tail may be held "
            "back by it: change [prior]. A mode's scale may lie far from its median."
        )
        if not view.rec.machine.prior.centre_sd:
            caption += " The centre's prior is drawn at its widest."
        yield Section("Prior and posterior", caption, findings.against_prior(view))
    caption = (
        "The misfit is the RMS residual over the largest signal at that time, so it is large where "
        "there is little plasma."
    )
    if not view.rec.approximate:
        caption += " ESS and R-hat are the worst over the field, the centre and the amplitudes."
    yield Section("Diagnostics", caption, history.diagnostics(view))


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
