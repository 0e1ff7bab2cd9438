"""The file that takes a client's sampled work to where its data is: safetensors, with its terms as JSON."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import safetensors.numpy
from pydantic import BaseModel, PositiveInt

from entire.config.resolved import LocalTraining, TableTask
from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.core.state import Scope
from entire.ledger import migrations
from entire.screening.samples import Sample


class Heading(BaseModel):
    """Whose work it is, the digest of the examples that it committed to, and how it was told to train."""

    format: Literal[1] = 1
    client: str
    commitment: str
    examples: int
    local: LocalTraining
    shapes: dict[str, tuple[int, ...]]
    buffers: list[str]
    frozen: list[str]
    samples: PositiveInt
    table: TableTask | None = None
    frozen_digest: str | None = None  # Of frozen weights that are too large to come with the file.
    programme: str | None = None
    period: int | None = None


@dataclass(frozen=True)
class SampleFile:
    """A client's sampled work, with the parameters that are not trained. A file's own checksum is `noted`."""

    heading: Heading
    samples: Sequence[Sample]
    frozen: Mapping[str, Array]
    noted: str | None = None

    @property
    def checksum(self) -> str:
        return self.noted or _checksum(self.heading.model_dump_json(), self._arrays())

    def to_bytes(self) -> bytes:
        text, arrays = self.heading.model_dump_json(), self._arrays()
        return safetensors.numpy.save(arrays, {"entire": text, "checksum": _checksum(text, arrays)})

    def _arrays(self) -> dict[str, Array]:
        arrays = {f"frozen/{name}": array for name, array in self.frozen.items()}
        for slot, sample in enumerate(self.samples):
            arrays |= {f"{slot}/{name}": array for name, array in sample.arrays().items()}
        return arrays

    @classmethod
    def read(cls, path: Path) -> "SampleFile":
        try:
            with safetensors.safe_open(path, "numpy") as file:
                notes = file.metadata() or {}
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  It is no dict.
            if notes["checksum"] != _checksum(notes["entire"], arrays):
                raise ValueError("The checksum differs.")  # Damage must not be taken for a mismatch.
            heading = Heading.model_validate_json(json.dumps(migrations.sample_heading(json.loads(notes["entire"]))))
            samples = [Sample.read(Scope(arrays, str(slot)), heading.buffers) for slot in range(heading.samples)]
            return cls(heading, samples, {name: arrays[f"frozen/{name}"] for name in heading.frozen}, notes["checksum"])
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the name.") from error
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
            raise InputError(
                f"{path} is damaged, or was not written by this release's `entire spot-check`. Write it again."
            ) from error


def _checksum(heading: str, arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(heading.encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].dtype.str}{arrays[name].shape}".encode() + arrays[name].tobytes())
    return digest.hexdigest()
