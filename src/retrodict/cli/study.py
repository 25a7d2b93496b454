"""A study file as a model, a prior and a problem."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import retrodict as rd
from retrodict.cli.study_file import Measurement, PythonModel, StudyFile
from retrodict.cli.study_values import Files, Place, is_source, read
from retrodict.files.schema import UnknownKey, parse_toml, validated
from retrodict.files.text import open_text
from retrodict.runtime import program_settings, umbridge

MAX_BYTES = 20_000_000


def read_study(path: Path) -> "Study":
    with open_text(path, "study file", MAX_BYTES) as file:
        document = parse_toml(file.read(), str(path))
    return Study(validated(StudyFile, document, str(path)), Place(path))


class Study:
    """The objects that a study file describes. Each raises InputError at its place in the file."""

    def __init__(self, file: StudyFile, place: Place) -> None:
        self.file, self.place = file, place
        self.has_data = file.data is not None or bool(file.experiments)

    @cached_property
    def prior(self) -> dict[str, Any]:
        if not (self.file.prior or any(part.prior for part in self.file.experiments.values())):
            raise self.place.error(
                "there is no [prior]. Add one, with the likes of rate = { uniform = [0, 1] }"
            )
        return (self.place / "[prior]").priors(self.file.prior)

    @cached_property
    def model(self) -> Any:
        place, table = self.place / "[model]", dict(self.file.model.model_extra or {})
        kinds = {
            "command": (program_settings.Settings.model_fields, self._program),
            "python": (PythonModel.model_fields, self._python),
            "umbridge": (["umbridge", *list(umbridge.Settings.model_fields)[1:]], self._server),
        }
        given = [kind for kind in kinds if kind in table]
        valid = [key for kind in given or kinds for key in kinds[kind][0]]
        valid = [*dict.fromkeys(valid), *type(self.file.model).model_fields]
        for key in [key for key in table if key not in valid]:
            raise (place / key).error(UnknownKey(key, valid))
        if len(given) != 1:
            raise place.error("give exactly one of command, python and umbridge")
        return kinds[given[0]][1](place, table)

    def check(self) -> None:
        """Read the model, the data and the priors, which is quicker than importing any method."""
        _ = self.model, self._data, self.file.prior and self.prior

    def problem(self, discrepancy: Any = None) -> Any:
        """The problem, for ABC if there is a `discrepancy`."""
        settings, prior = self.file.model, self.prior
        if settings.returns == "log_likelihood":
            form = {"log_likelihood": self.model}
        else:
            form = {"model": self.model, **self._measurements(noisy=discrepancy is None)}
        options = {"failures": settings.failures, "shared": settings.shared}
        return self.place.call(rd.Problem, prior, discrepancy=discrepancy, **form, **options)

    @cached_property
    def _data(self) -> dict[str | None, tuple[Any, Files]]:
        """Each experiment's data and their files, or under None the study's."""
        if self.file.data is not None:
            return {None: _data(self.place / "[data]", self.file.data)}
        return {
            name: _data(self.place / f"[experiments.{name}]" / "data", table.data)
            for name, table in self.file.experiments.items()
        }

    def _program(self, place: Place, table: dict[str, Any]) -> Any:
        validated(program_settings.Settings, {"model": table}, str(self.place), "model")
        return place.call(rd.Program, **table, base=place.study.parent)

    def _server(self, place: Place, table: dict[str, Any]) -> Any:
        return place.call(rd.UMBridge, table.pop("umbridge"), **table)

    def _python(self, place: Place, table: dict[str, Any]) -> Any:
        settings = validated(PythonModel, {"model": table}, str(self.place), "model")
        model = (place / "python").function(settings.python)
        if needs := settings.resources:
            if needs.nodes > 1:
                raise (place / "resources").error("only a command can span nodes. Remove `nodes`")
            model = rd.resources(cores=needs.cores, gpus=needs.gpus)(model)
        return model if settings.version is None else rd.versioned(settings.version)(model)

    def _measurements(self, noisy: bool) -> dict[str, Any]:
        if not self.has_data:
            raise self.place.error(
                "there is no [data] or [experiments]. Add them or, if the model compares with the "
                'data itself, put returns = "log_likelihood" in [model]'
            )
        if self.file.experiments:
            experiments = {}
            for name, table in self.file.experiments.items():
                place = self.place / f"[experiments.{name}]"
                parts = _measurement(place, "{}", table, self._data[name], noisy)
                prior = (place / "prior").priors(table.prior)
                experiments[name] = place.call(rd.Experiment, **parts, prior=prior)
            return {"experiments": experiments}
        parts = _measurement(self.place, "[{}]", self.file, self._data[None], noisy)
        if parts["conditions"]:
            return {"experiments": {"data": self.place.call(rd.Experiment, **parts)}}
        return {"data": parts["data"], "noise": parts["noise"]}


def _measurement(
    place: Place, spelling: str, table: Measurement, found: tuple[Any, Files], noisy: bool
) -> dict[str, Any]:
    """The data, noise and conditions. `spelling` gives their names as the file does."""
    names = [spelling.format(key) for key in ("data", "noise", "conditions")]
    if noisy and table.noise is None:
        raise place.error(
            f"there is no {names[1]}. Add it, with a size such as constant = 0.1, or with "
            'constant = "sigma" to fit a parameter of that name'
        )
    if not noisy and table.noise is not None:
        raise (place / names[1]).error("ABC uses none, since the model adds its own. Remove it")
    data, files = found
    place = replace(place, files=files)
    noise = None if table.noise is None else _noise(place / names[1], table.noise, data)
    return {"data": data, "noise": noise, "conditions": (place / names[2]).values(table.conditions)}


def _data(place: Place, given: Any) -> tuple[Any, Files]:
    """The data, and the files that they came from."""
    is_table = isinstance(given, dict)
    if is_table and not is_source(given) and str not in map(type, given.values()):
        parts = {group: _data(place / group, part) for group, part in given.items()}
        files: Files = {g: f[None] for g, (_, f) in parts.items() if None in f}
        return {group: data for group, (data, _) in parts.items()}, files
    if not (is_table or isinstance(given, str)):
        return given[0] if isinstance(given, list) and len(given) == 1 else given, {}
    source = place.source(given)
    assert source.file is not None
    return read(source), {None: source.file}


def _noise(place: Place, table: dict[str, Any], data: Any) -> Any:
    place.check(rd.Noise, **table)
    terms = place.values(table)
    for key, given in table.items():
        if isinstance(given, bool):
            raise (place / key).error("give a size, or in quotes the name of a parameter to fit")
        # A list of columns follows the order of the data's own.
        if isinstance(given, dict) and is_source(given) and isinstance(terms[key], dict):
            if not isinstance(data, dict) or len(data) != len(terms[key]):
                raise (place / key).error("give one column for each group of the data")
            terms[key] = dict(zip(data, terms[key].values(), strict=True))
    if "discrepancy" in terms:
        terms["discrepancy"] = _discrepancy(place / "discrepancy", terms["discrepancy"], data)
    return place.call(rd.Noise, **terms)


def _discrepancy(place: Place, table: Any, data: Any) -> Any:
    if not isinstance(table, dict):
        raise place.error(f"got {table!r:.60}. Give a table of points, sd and length")
    if isinstance(data, dict) and table and table.keys() <= data.keys():
        return {group: _discrepancy(place / group, part, None) for group, part in table.items()}
    return place.call(rd.ModelDiscrepancy, **table)
