"""A model behind a server that speaks the UM-Bridge protocol, version 1.0."""

import http.client
import json
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from typing import Any, Self
from urllib.parse import urlsplit

import numpy as np
from pydantic import Field, JsonValue, field_validator

from retrodict.errors import InputError
from retrodict.files.duration import Seconds
from retrodict.files.schema import Table, suggestion, validated
from retrodict.runtime.folder import fingerprint
from retrodict.runtime.model import ModelFailure
from retrodict.runtime.outage import Outage
from retrodict.runtime.program_settings import Word

_CONNECT_SECONDS = 10.0
_GATEWAY_ERRORS = (502, 503, 504)
_LOST = (OSError, http.client.HTTPException)
_DROPS = 3
# The Python server writes numbers as Python prints them, which for these is not JSON.
_NOT_FINITE = re.compile(r"(?<=[\[ ,-])(nan|inf)(?=[\],])")


class Settings(Table):
    """`UMBridge` describes each of these."""

    url: str
    name: str
    inputs: tuple[str, ...] | None = None
    outputs: tuple[str, ...] | None = None
    config: dict[str, JsonValue] = Field(default_factory=dict)
    timeout: Seconds | None = None
    patience: Seconds = 60.0
    version: Word | None = None

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError(f'got {url!r}. Give an address such as "http://localhost:4242"')
        return url.rstrip("/")


class UMBridge:
    """The model called `name` on the UM-Bridge server at `url`.

    Parameters
    ----------
    inputs
        The parameters and conditions that, end to end, fill the server's input vectors. Those
        left out join `config`. By default they are all inputs, in the order of the prior.
    outputs
        A group's name for each output vector. By default the vectors are joined end to end.
    config
        Passed to the server with each run.
    timeout
        How long a run may take, including any wait in the server's queue.
    patience
        How long to keep trying a server that cannot be reached, before the study stops.
    version
        A label to change whenever the server's model has changed.
    """

    checked_first = True

    def __init__(
        self,
        url: str,
        name: str = "forward",
        *,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        config: Mapping[str, Any] | None = None,
        timeout: float | str | None = None,
        patience: float | str | None = None,
        version: str | int | None = None,
    ) -> None:
        given = {k: v for k, v in locals().items() if k in Settings.model_fields and v is not None}
        self._settings = validated(Settings, given, "UMBridge")
        self.timeout = self._settings.timeout

    def __repr__(self) -> str:
        return f"UMBridge({self._settings.url!r}, {self._settings.name!r})"

    def fingerprint(self) -> str:
        """A hash without the address, since a server may come back on another node."""
        return fingerprint(self._settings.model_dump(exclude={"url", "timeout", "patience"}))

    def prepare(self, names: list[str], folder: object = None) -> Self:
        """Check that the server has this model, and that every input has a value."""
        url, name = self._settings.url, self._settings.name
        for wanted in self._settings.inputs or ():
            if wanted not in names:
                raise InputError(
                    f"UMBridge, inputs: {wanted!r} has no value. {suggestion(wanted, names)}"
                    f"The names are {', '.join(names)}."
                )
        if name not in (models := self._ask("Info", "models")):
            raise InputError(
                f"{url}: has no model {name!r}. {suggestion(name, models)}"
                f"It has {', '.join(models)}."
            )
        return self

    def __call__(self, p: Mapping[str, Any]) -> np.ndarray | dict[str, np.ndarray]:
        settings = self._settings
        names = list(p) if settings.inputs is None else settings.inputs
        extra = {name: np.asarray(value).tolist() for name, value in p.items() if name not in names}
        body = {"name": settings.name, "config": settings.config | extra}
        vectors = self._vectors({name: p[name] for name in names}, body)
        answer = self._evaluate(body | {"input": vectors})
        outputs = [np.array(vector, dtype=float) for vector in answer]
        if settings.outputs is None:
            joined = np.concatenate(outputs)
            return joined.reshape(()) if joined.size == 1 else joined
        if len(outputs) != len(settings.outputs):
            raise InputError(
                f"{settings.url}: gave {len(outputs)} output vectors, but `outputs` names "
                f"{len(settings.outputs)}. Give one name for each."
            )
        return dict(zip(settings.outputs, outputs, strict=True))

    def _vectors(self, inputs: dict[str, Any], body: dict[str, Any]) -> list[list[float]]:
        sizes = self._ask("InputSizes", "inputSizes", body)
        flat = np.concatenate([[], *map(np.ravel, inputs.values())])
        if flat.dtype.kind != "f" or len(flat) != sum(sizes):
            raise InputError(
                f"{self._settings.url}: takes {sum(sizes)} numbers, and {', '.join(inputs)} hold "
                f"{len(flat)} values. List the numbers that it takes, in its order, as `inputs`."
            )
        return [part.tolist() for part in np.split(flat, np.cumsum(sizes)[:-1])]

    def _entry(self, route: str, key: str, status: int, text: str) -> Any:
        if status in _GATEWAY_ERRORS:
            raise ConnectionError(f"status {status}")
        if status == 200:
            with suppress(ValueError, KeyError, TypeError):
                spelt = _NOT_FINITE.sub(lambda m: "NaN" if m[0] == "nan" else "Infinity", text)
                return json.loads(spelt)[key]
        said = f"answered {route} with status {status}: {' '.join(text.split()):.500}"
        if route == "Evaluate" and (status == 200 or status >= 500):
            raise ModelFailure(f"The server {said}")
        raise InputError(
            f"{self._settings.url}: {said}. Check that it is an UM-Bridge server, and that it can "
            "evaluate this model."
        )

    def _evaluate(self, body: dict[str, Any]) -> list[list[float]]:
        """A run that loses the server is made again when the server is back."""
        for _ in range(_DROPS):
            with suppress(*_LOST):
                return self._entry("Evaluate", "output", *self._request("Evaluate", body))
            self._ask("Info", "models")
        raise ModelFailure(f"The server came back, but dropped this run {_DROPS} times.")

    def _ask(self, route: str, key: str, body: dict[str, Any] | None = None) -> Any:
        """An entry of the reply from a server that may be down for a while."""
        start = time.monotonic()
        while True:
            try:
                return self._entry(route, key, *self._request(route, body))
            except _LOST as error:
                if (waited := time.monotonic() - start) >= self._settings.patience:
                    raise Outage(
                        f"{self._settings.url}: no answer for {waited:.0f} s ({error}). Start the "
                        "server, or correct its address, and resume."
                    ) from None
                time.sleep(min(waited + 0.1, 2))

    def _request(self, route: str, body: dict[str, Any] | None) -> tuple[int, str]:
        """The status and text of the reply to a POST, or to a GET if there is no `body`."""
        url = urlsplit(self._settings.url)
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        with closing(kind(url.hostname or "", url.port, timeout=_CONNECT_SECONDS)) as connection:
            method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
            headers = {"Content-Type": "application/json"}
            connection.request(method, f"{url.path}/{route}", data, headers)
            limit = self._settings.timeout if route == "Evaluate" else self._settings.patience
            connection.sock.settimeout(limit)
            try:
                response = connection.getresponse()
                return response.status, response.read().decode(errors="replace")
            except TimeoutError:
                if route != "Evaluate" or limit is None:
                    raise
                raise ModelFailure(
                    f"The run was given up at its time-out of {limit:g} s."
                ) from None
