"""A made-up machine with the kinds and numbers of instruments of a beam-driven FRC."""

import cmath
import math

WALL_RADIUS = 0.8  # m


def preset(*, chord_angle: float = 90.0, shine_through: bool = True, magnetics: bool = True) -> str:
    """The machine file of a C-2W-like device: 14 parallel chords, 8 beams and 32 probes.

    `chord_angle` is the chords' direction, in degrees counter-clockwise from the x axis.
    """
    tables = [
        "# A made-up machine. It has C-2W's kinds and numbers of instruments,\n"
        "# but this is not the real geometry. Lengths are in metres, angles in degrees.\n"
        f'name = "C-2W-like"\nwall_radius = {WALL_RADIUS}\n',
        _table(
            "[interferometer]\nwavelength = 433e-6\nnoise = { constant = 1e17, relative = 0.01 }",
            "chords",
            [
                _line(f"chord{k + 1:02}", chord_angle, 0.085 * (6.5 - k), tilt=12.0 * (k % 2))
                for k in range(14)
            ],
        ),
    ]
    if shine_through:
        # Beams pass the axis at two distances, so that together they also see the profile.
        beams = [
            _line(f"beam{k + 1}", 10 + 45 * k, 0.26 if k % 2 else 0.17, tilt=18.0) for k in range(8)
        ]
        settings = "[shine_through]\ncross_section = 7e-20\nnoise = { constant = 0.01 }"
        tables.append(_table(settings, "beams", beams))
    if magnetics:
        probes = [f'name = "probe{k + 1:02}", angle = {11.25 * k}' for k in range(32)]
        tables.append(_table("[magnetics]\nnoise = { constant = 2e-5 }", "probes", probes))
    return "\n".join(tables)


def _table(settings: str, key: str, channels: list[str]) -> str:
    return f"{settings}\n{key} = [\n" + "".join(f"  {{ {row} }},\n" for row in channels) + "]\n"


def _line(name: str, angle: float, offset: float, *, tilt: float) -> str:
    """A line from wall to wall in the direction `angle`, with the axis `offset` to its right."""
    half = math.sqrt(WALL_RADIUS**2 - offset**2)
    turn = cmath.rect(1, math.radians(angle))
    start, end = (complex(along, offset) * turn for along in (-half, half))
    return (
        f'name = "{name}", start = [{start.real:z.5f}, {start.imag:z.5f}], '
        f"end = [{end.real:z.5f}, {end.imag:z.5f}], tilt = {tilt}"
    )
