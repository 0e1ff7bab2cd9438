"""Clients' examples, whether they are rows of shared tensors or a user's own `Dataset`."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, TypeAlias, overload

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, TensorDataset, default_collate

from entire.core.arrays import Array
from entire.core.errors import EntireError, InputError
from entire.core.groups import count_groups, groups_at
from entire.core.seeding import seeded
from entire.data.batches import moved, tensors_of
from entire.data.digests import DataDigest
from entire.data.rows import PIECE, Rows

AnyDataset: TypeAlias = Dataset[Any]
Collate: TypeAlias = Callable[[list[Any]], Any]
_CPU = torch.device("cpu")
_LONGEST_STREAM, _LARGEST_STREAM = 10**6, 4 * 10**9  # Examples and bytes, of one that does not say its length.


class Examples(Dataset[tuple[Tensor, Tensor]]):
    """Some rows of two tensors that many clients share. `given` is the user's data set, if they stand for one."""

    def __init__(
        self,
        inputs: Tensor,
        targets: Tensor,
        rows: Array | None = None,
        given: AnyDataset | None = None,
        groups: Array | None = None,
    ) -> None:
        self.inputs, self.targets, self.given, self.groups = inputs, targets, given, groups
        self.rows = np.arange(len(targets)) if rows is None else rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        return self.inputs[self.rows[index]], self.targets[self.rows[index]]

    def subset(self, indices: Array) -> "Examples":
        return Examples(self.inputs, self.targets, self.rows[indices], groups=self.groups)

    def where(self, mask: Array) -> "Examples | None":
        return self.subset(np.flatnonzero(mask)) if mask.any() else None

    def as_rows(self) -> Rows:
        return Rows(self.inputs.numpy(), self.targets.numpy(), self.rows, self.groups)


class ExampleMaker:
    """Turns `Rows` into a PyTorch model's examples. Arrays that several of them share are converted once."""

    def __init__(self, encoding: Mapping[str, Any] | None) -> None:
        self._encoding, self._made = encoding or {}, dict[int, tuple[Array, Tensor, Tensor]]()

    @overload
    def __call__(self, rows: Rows) -> Examples: ...
    @overload
    def __call__(self, rows: None) -> None: ...
    def __call__(self, rows: Rows | None) -> Examples | None:
        if rows is None:
            return None
        if id(inputs := rows.inputs) not in self._made:
            if "features" in self._encoding:
                from entire.data.tabular.encoding import Preprocessing  # It loads pandas.

                inputs = Preprocessing.model_validate(self._encoding).inputs(inputs)
            self._made[id(rows.inputs)] = rows.inputs, torch.from_numpy(inputs), torch.from_numpy(rows.targets)
        return Examples(*self._made[id(rows.inputs)][1:], rows.rows, groups=rows.groups)


@dataclass(frozen=True, eq=False)
class Collated(Dataset[Any]):
    """A user's data set, `given`, with its examples by index and the function that makes a batch of them."""

    examples: Any
    collate: Collate
    given: AnyDataset

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> Any:
        return self.examples[index]


def size(dataset: AnyDataset) -> int:
    return len(dataset)  # type: ignore[arg-type]


def groups_of(dataset: AnyDataset) -> Array | None:
    """Each example's group, if they come from a table that has some."""
    return groups_at(dataset.groups, dataset.rows) if isinstance(dataset, Examples) else None


def group_count(dataset: AnyDataset) -> int:
    """What `min_count` is held against."""
    return count_groups(groups_of(dataset), np.ones(size(dataset), bool))


def as_given(dataset: AnyDataset) -> AnyDataset:
    """The object that the user passed, which is what her own loop expects."""
    if isinstance(dataset, Examples) and dataset.given is None:
        return TensorDataset(dataset.inputs[dataset.rows], dataset.targets[dataset.rows])
    return dataset.given if isinstance(dataset, Examples | Collated) and dataset.given is not None else dataset


def check_dataset(name: str, dataset: AnyDataset) -> None:
    if isinstance(dataset, DataLoader):
        raise InputError(f"{name} is a DataLoader. Give its .dataset, and any collate_fn of your own as collate=.")
    if not hasattr(dataset, "__len__") or not hasattr(dataset, "__getitem__"):
        raise InputError(
            f"{name} is a {type(dataset).__name__}. Give a Dataset with a length and an index, or an IterableDataset."
        )
    if not size(dataset):
        raise InputError(f"{name} has no examples. Give it some, or leave it out.")


def prepared(name: str, dataset: AnyDataset, collate: Collate | None = None) -> AnyDataset:
    """Whatever a `DataLoader` takes, as a data set with a length and an index."""
    if not (collate is None or callable(collate)):
        raise InputError(f"collate is {collate!r:.80}. Give a function from a list of examples to a batch.")
    examples: Any = _read_out(name, dataset) if isinstance(dataset, IterableDataset) else dataset
    check_dataset(name, examples)
    return dataset if examples is dataset and not collate else Collated(examples, collate or default_collate, dataset)


def prepared_by_name(
    argument: str, datasets: Mapping[str, AnyDataset], collate: Collate | None = None
) -> dict[str, AnyDataset]:
    each = [prepared(f"{argument}[{name!r}]", dataset, collate) for name, dataset in datasets.items()]
    return dict(zip(datasets, packed(each), strict=True))


def servers_own(name: str, dataset: AnyDataset | None, collate: Collate | None = None) -> AnyDataset | None:
    """An optional argument such as `test`, checked and packed."""
    return None if dataset is None else packed([prepared(name, dataset, collate)])[0]


def _read_out(name: str, stream: IterableDataset[Any]) -> list[Any]:
    """A client signs with its number of examples and commits to them, so a stream is read once and kept."""
    examples: list[Any] = []
    try:
        promised = len(stream) if isinstance(stream, Sized) else None
    except (TypeError, NotImplementedError):
        promised = None
    with reading(name), seeded(0, _CPU):
        held = 0
        for example in itertools.islice(stream, promised):
            examples.append(example)
            held += sum(tensor.nbytes for _, tensor in tensors_of(example))
            if promised is None and (len(examples) > _LONGEST_STREAM or held > _LARGEST_STREAM):
                raise InputError(
                    f"{name} has not ended after {len(examples):,} examples, and all are kept in memory. Give it a "
                    "__len__, which is as far as it is read, or give a Dataset with an index."
                )
    return examples


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except (EntireError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"The examples of {name} cannot be read: {error!r:.300}. Check that each index below its length gives one."
        ) from error


def subset_of(dataset: AnyDataset, rows: Array) -> AnyDataset:
    if isinstance(dataset, Examples):
        return dataset.subset(rows)
    if isinstance(dataset, Collated):
        part = Subset(dataset.examples, rows.tolist())
        return Collated(part, dataset.collate, part)
    return Subset(dataset, rows.tolist())


def batch(dataset: AnyDataset, indices: Array, device: torch.device) -> Any:
    """As a `DataLoader` would give it."""
    if isinstance(dataset, Examples):
        rows = torch.from_numpy(dataset.rows[indices])
        return [dataset.inputs.index_select(0, rows).to(device), dataset.targets.index_select(0, rows).to(device)]
    source = dataset.examples if isinstance(dataset, Collated) else dataset
    inherited = isinstance(source, Subset) and type(source) is not Subset  # That would skip its own __getitem__.
    at_once = None if inherited else getattr(source, "__getitems__", None)
    examples = at_once(indices.tolist()) if at_once else [source[index] for index in indices.tolist()]
    if not isinstance(dataset, Collated):
        return moved(default_collate(examples), device)
    if isinstance(examples, list):  # A collator may take keys out of its examples.
        examples = [copy.copy(example) if isinstance(example, Mapping) else example for example in examples]
    return moved(dataset.collate(examples), device)


def has_own_collate(dataset: AnyDataset) -> bool:
    return isinstance(dataset, Collated) and dataset.collate is not default_collate


def packed(datasets: Sequence[AnyDataset]) -> Sequence[AnyDataset]:
    """Plain tensor data sets as rows of one pair of tensors, which trains faster. Others stay as they are."""
    parts = [part for part in map(_as_examples, datasets) if part is not None]
    forms = {(p.inputs.shape[1:], p.inputs.dtype, p.targets.shape[1:], p.targets.dtype) for p in parts}
    if len(parts) < len(datasets) or len(forms) > 1:
        return datasets
    if share_tensors(parts):
        return parts
    inputs = torch.cat([part.inputs[part.rows] for part in parts])
    targets = torch.cat([part.targets[part.rows] for part in parts])
    rows = np.split(np.arange(len(targets)), np.cumsum([len(part) for part in parts])[:-1])
    return [Examples(inputs, targets, own, part.given) for own, part in zip(rows, parts, strict=True)]


def share_tensors(datasets: Sequence[AnyDataset]) -> bool:
    first = datasets[0]
    return isinstance(first, Examples) and all(
        isinstance(part, Examples) and part.inputs is first.inputs and part.targets is first.targets
        for part in datasets
    )


def _as_examples(dataset: AnyDataset) -> Examples | None:
    if isinstance(dataset, Examples):
        return dataset
    if type(dataset) is TensorDataset and len(dataset.tensors) == 2:
        inputs, targets = dataset.tensors
        plain = all(part.is_cpu and not part.is_sparse for part in dataset.tensors) and not inputs.requires_grad
        return Examples(inputs, targets, given=dataset) if plain else None
    if type(dataset) is Subset and (whole := _as_examples(dataset.dataset)) is not None:
        return Examples(whole.inputs, whole.targets, whole.rows[np.asarray(dataset.indices)], dataset)
    return None


def are_plain_rows(datasets: Iterable[AnyDataset]) -> bool:
    """Reading them runs none of the user's code, which may augment examples at random."""
    return all(isinstance(dataset, Examples) for dataset in datasets)


def repeatably(datasets: Iterable[AnyDataset]) -> AbstractContextManager[None]:
    """A block in which they read the same each time."""
    return nullcontext() if are_plain_rows(datasets) else seeded(0, _CPU)


def data_digest(datasets: Sequence[tuple[str, AnyDataset]]) -> str:
    """A digest of who holds which examples, in which order."""
    digest = DataDigest()
    with repeatably(dataset for _, dataset in datasets):
        for name, dataset in datasets:
            digest.add_name(name, size(dataset))
            with reading(repr(name) if name[:1] > "\0" else f"the {name[1:] or 'test'} set"):
                for index, item in enumerate(pieces_of(dataset)):
                    is_seen = digest.add(item, Mapping if isinstance(dataset, Collated) else dict)
                    if not is_seen and has_own_collate(dataset):  # What the model gets stands in for it.
                        digest.add_inside(list(tensors_of(batch(dataset, np.array([index]), _CPU))))
    return digest.text()


def pieces_of(dataset: AnyDataset) -> Iterator[Any]:
    """Its examples in order: one at a time, or many at once if they are rows of tensors."""
    count = size(dataset)
    if isinstance(dataset, Examples):
        with suppress(TypeError, RuntimeError):  # NumPy is far quicker at a few rows, but lacks bfloat16.
            return dataset.as_rows().pieces()
        return (batch(dataset, np.arange(start, min(start + PIECE, count)), _CPU) for start in range(0, count, PIECE))
    return (dataset[index] for index in range(count))
