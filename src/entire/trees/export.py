"""A forest in XGBoost's JSON format. The linear part becomes trees of one column each."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from entire.core.arrays import Array
from entire.data.tabular.encoding import Preprocessing
from entire.trees.forest import COLUMN, NO_EDGE, SHARE, STEP, Forest, sides_of

_NO_PARENT = 2**31 - 1


@dataclass(frozen=True)
class _Node:
    """A leaf has `values`, one for each output. Numbers from the `edge` on go right, or else the `categories`."""

    share: float
    values: Array | None = None
    children: "tuple[_Node, ...]" = ()
    column: int = 0
    gaps_left: bool = True
    edge: float = 0
    categories: Array | None = None


def xgboost_json(forest: Forest, encoding: Preprocessing) -> str:
    """Its outputs are in the label's own units. The attribute `encoding` has the content of preprocessing.json."""
    shape, label = forest.shape, encoding.label
    scale, mean = (label.deviation or 1, label.mean or 0) if shape.task == "regression" else (1, 0)
    level = _Node(1, forest.level + forest.line_weight * forest.linear[0] + mean / scale)
    roots = [level, *_line_trees(forest), *(_grown(forest, root) for root in forest.routes.roots.tolist())]
    classes, columns = str(shape.outputs * (shape.outputs > 1)), str(len(shape.categories))
    trees = [_tree(root, output, scale, columns) for root in roots for output in range(shape.outputs)]
    objective: dict[str, Any] = {"name": "survival:cox"}
    if shape.outputs > 1:
        objective = {"name": "multi:softprob", "softmax_multiclass_param": {"num_class": classes}}
    elif shape.task != "survival":
        name = "binary:logistic" if shape.classes else "reg:squarederror"
        objective = {"name": name, "reg_loss_param": {"scale_pos_weight": "1"}}
    base = {"binary:logistic": "0.5", "survival:cox": "1"}.get(objective["name"], "0")  # Each is a margin of 0.
    model = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "iteration_indptr": list(range(0, len(trees) + 1, shape.outputs)),
        "tree_info": list(range(shape.outputs)) * len(roots),
        "trees": [tree | {"id": number} for number, tree in enumerate(trees)],
    }
    learner = {
        "attributes": {"encoding": encoding.model_dump_json(exclude_none=True)},
        "feature_names": [feature.plain_name for feature in encoding.features],
        "feature_types": ["c" if count else "float" for count in shape.categories],
        "gradient_booster": {"name": "gbtree", "model": model},
        "learner_model_param": {"base_score": base, "num_class": classes, "num_feature": columns, "num_target": "1"},
        "objective": objective,
    }
    return json.dumps({"learner": learner, "version": [2, 0, 0]}, ensure_ascii=False, separators=(",", ":"))


def _grown(forest: Forest, place: int) -> _Node:
    node = forest.nodes[place]
    if not (step := int(node[STEP])):
        return _Node(node[SHARE], forest.values[place])
    children, column = (_grown(forest, place + step), _grown(forest, place + step + 1)), int(node[COLUMN])
    gaps_right, *goes_right = sides_of(node[-forest.shape.words :], forest.cells[column])
    if forest.shape.categories[column]:
        if not any(goes_right):  # XGBoost takes no empty set.
            children, gaps_right, goes_right = children[::-1], not gaps_right, [True] * len(goes_right)
        return _Node(node[SHARE], None, children, column, not gaps_right, categories=np.flatnonzero(goes_right))
    edges = [-NO_EDGE, *forest.edges[np.searchsorted(forest.shape.numbers, column)], NO_EDGE]
    return _Node(node[SHARE], None, children, column, not gaps_right, edges[goes_right.count(False)])


def _line_trees(forest: Forest) -> Iterator[_Node]:
    """A gap adds nothing but its mark among the bends."""
    shape, nothing = forest.shape, np.zeros(forest.shape.outputs)
    each = np.split(forest.line_weight * forest.linear, shape.linear_starts)[1:]
    for place, (column, slopes) in enumerate(zip(shape.linear_columns.tolist(), each, strict=False)):
        if shape.categories[column]:
            tree = _halves(column, slopes, np.arange(len(slopes)), is_category=True)
            yield _Node(1, None, (_Node(1e-6, nothing), tree), column, categories=np.arange(len(slopes)))
            continue
        edges, heights = shape.steps(column)
        yield _staircase(column, nothing, heights[:, None] * slopes[0], edges)
        if shape.bends:
            values = forest.bends(column) @ slopes[1:]
            yield _staircase(column, values[0], values[1:], forest.edges[place])


def _staircase(column: int, gap: Array, values: Array, edges: Array) -> _Node:
    tree = _halves(column, values, np.append(-NO_EDGE, edges), is_category=False)
    return _Node(1, None, (_Node(1e-6, gap), tree), column, edge=-NO_EDGE)


def _halves(column: int, values: Array, starts: Array, *, is_category: bool, share: float = 1) -> _Node:
    """A search among categories, or among ranges of numbers with these `starts`."""
    if not (half := len(values) // 2):
        return _Node(share, values[0])
    parts = (slice(half), slice(half, None))
    children = tuple(
        _halves(column, values[own], starts[own], is_category=is_category, share=share / 2) for own in parts
    )
    return _Node(share, None, children, column, True, float(starts[half]), starts[half:] if is_category else None)


def _tree(root: _Node, output: int, scale: float, columns: str) -> dict[str, Any]:
    nodes, parents, lefts = [root], [_NO_PARENT], []
    for place, node in enumerate(nodes):  # It grows as it is read, so that siblings lie side by side.
        lefts.append(len(nodes) if node.children else -1)
        nodes += node.children
        parents += [place] * len(node.children)
    values = [0.0 if node.values is None else float(scale * node.values[output]) for node in nodes]
    sets = {place: node.categories.tolist() for place, node in enumerate(nodes) if node.categories is not None}
    sizes = list(map(len, sets.values()))
    return {
        "tree_param": {
            "num_feature": columns,
            "num_nodes": str(len(nodes)),
            "num_deleted": "0",
            "size_leaf_vector": "1",
        },
        "parents": parents,
        "left_children": lefts,
        "right_children": [left + (left > 0) for left in lefts],
        "split_indices": [node.column for node in nodes],
        "split_conditions": [
            float(node.edge) if node.children else own for node, own in zip(nodes, values, strict=True)
        ],
        "split_type": [int(place in sets) for place in range(len(nodes))],
        "default_left": [int(node.gaps_left) for node in nodes],
        "base_weights": values,
        "loss_changes": [0.0] * len(nodes),
        "sum_hessian": [float(node.share) for node in nodes],
        "categories": [category for own in sets.values() for category in own],
        "categories_nodes": list(sets),
        "categories_segments": np.cumsum([0, *sizes])[:-1].tolist(),
        "categories_sizes": sizes,
    }
