"""A moving chart as a GIF or MP4 file."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from retrodict.errors import InputError, check_positive
from retrodict.report.chart import Chart
from retrodict.report.figures import Drawing
from retrodict.runtime.folder import atomic


def save(chart: Callable[[], Chart], path: str | os.PathLike[str], fps: float) -> None:
    """The chart is made only once the arguments are known to be good."""
    file, writers = Path(path), {".gif": _gif, ".mp4": _mp4}
    check_positive("movie(fps)", fps)
    if not 1 <= fps <= 50:
        raise InputError(f"movie(fps): received {fps}. Give 1 to 50 frames a second.")
    if (suffix := file.suffix.lower()) not in writers:
        raise InputError(f"{path}: is no kind of movie. End the name in .gif or .mp4.")
    if suffix == ".mp4" and not shutil.which("ffmpeg"):
        raise InputError(
            f"{path}: an MP4 needs ffmpeg, which is not on PATH. Install it, or use .gif."
        )
    if not file.parent.is_dir():
        raise InputError(f"{path}: its folder does not exist. Make it, or choose another.")
    with atomic(file) as temporary:
        writers[suffix](_pictures(chart()), temporary, fps)


def _pictures(chart: Chart) -> Iterator[Image.Image]:
    """Matplotlib's movie writers draw the axes afresh for each frame, which is most of the cost."""
    assert chart.frames
    drawing = Drawing(chart)
    canvas = FigureCanvasAgg(drawing.figure)
    for artist in drawing.seek(0):
        artist.set_animated(True)
    canvas.draw()
    background = canvas.copy_from_bbox(drawing.figure.bbox)
    for frame in range(len(chart.frames.times)):
        canvas.restore_region(background)
        for artist in drawing.seek(frame):
            drawing.figure.draw_artist(artist)
        yield Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _gif(pictures: Iterator[Image.Image], file: Path, fps: float) -> None:
    # The first frame's colour bars hold every colour, and one palette keeps them from flickering.
    first = next(pictures).quantize(256, Image.Quantize.MAXCOVERAGE)
    rest = (picture.quantize(palette=first, dither=Image.Dither.NONE) for picture in pictures)
    first.save(file, save_all=True, append_images=rest, duration=1000 / fps, loop=0, optimize=False)


def _mp4(pictures: Iterator[Image.Image], file: Path, fps: float) -> None:
    source = f"-loglevel error -f image2pipe -c:v ppm -framerate {fps} -i -"
    # Players need even sides, and this pixel format.
    target = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2:color=white -pix_fmt yuv420p"
    command = ["ffmpeg", *source.split(), *target.split(), str(file.absolute())]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as encoder:
        assert encoder.stdin
        for picture in pictures:
            picture.save(encoder.stdin, "ppm")
    if encoder.returncode:
        raise OSError(f"ffmpeg ended with status {encoder.returncode}. Its message is above.")
