import numpy as np
import pandas as pd
import pytest

from entire import EntireError
from entire.config.data import DataSection
from entire.config.loading import build_config
from entire.data.corpus import deal, load_corpus
from entire.data.tabular.client_table import examples_of_file, summarise_file
from entire.data.tabular.encoding import Preprocessing
from entire.runs.builders.configured import split_validation
from hospitals import patients

DATA = {"file": "t.csv", "label": "grade", "label_threshold": 0, "missing": [-9], "group": "who"}


def visits(people, seed=0):
    """`tag` tells a row's person."""
    who = np.random.default_rng(seed).permutation(np.arange(4 * people) // 4)
    return patients(len(who), seed).assign(who=who, tag=who + 0.5)


def people_in(rows):
    return set((rows.inputs[rows.rows, -1] - 0.5).astype(int).tolist())


@pytest.mark.parametrize("partition", ["sorted", "iid", "dirichlet"])
def test_a_person_is_in_one_part_alone(tmp_path, partition):
    visits(120).to_csv(tmp_path / "t.csv", index=False)
    settings = {"market": {"clients": 4}, "training": {"patience": 2}}
    config = build_config({"data": DATA | {"reference": 30, "partition": partition}, **settings}, tmp_path)
    corpus, validation = split_validation(config, load_corpus(config))
    parts = [corpus.test, corpus.reference, validation.examples, *deal(config, corpus).values()]
    assert sorted(person for part in parts for person in people_in(part)) == list(range(120))
    assert [part.group_count for part in parts] == [len(part) // 4 for part in parts]
    assert "who" not in [feature["column"] for feature in corpus.preprocessing["features"]]


def test_a_person_keeps_her_side_at_a_node_in_another_spelling_and_as_the_table_grows(tmp_path):
    visits(60).to_csv(tmp_path / "t.csv", index=False)
    config = build_config({"data": DATA}, tmp_path)
    corpus = load_corpus(config)
    later = visits(90, seed=1)
    later.assign(who=later["who"].map("{:04}".format)).to_csv(tmp_path / "later.csv", index=False)
    node = examples_of_file(tmp_path / "later.csv", config.data, 0, Preprocessing.model_validate(corpus.preprocessing))
    assert people_in(node.held_out) & set(range(60)) == people_in(corpus.test)
    assert not people_in(node.held_out) & people_in(node.train)


@pytest.mark.parametrize("few", [1, 4, 5])
def test_a_summary_of_repeated_rows_tells_what_one_row_of_each_person_would(tmp_path, few):
    first = np.arange(60) < few
    people = patients(60, 0).assign(
        who=range(60),
        job=np.where(first, "Zqx", "clerk"),
        flag=np.where(first, 7351, 0),
        lab=np.where(first, 1e6, np.linspace(1, 2, 60)),
        seldom=np.where(first, 7351.5, np.nan),
        gappy=np.where(first, np.nan, 2.5),
        coded=np.where(first, 999, np.arange(60) % 7 + 0.5),
        seen=np.where(first, "1999-07-04 15:00", "2024-01-01"),
        grade=lambda rows: rows["grade"].mask(np.arange(60) >= 60 - few, -9),
    )
    people.to_csv(tmp_path / "once.csv", index=False)
    pd.concat([people] * 8).to_csv(tmp_path / "often.csv", index=False)
    plain = DataSection(**DATA | {"group": None, "ignore": ["who"], "test_share": 0})
    once = summarise_file(tmp_path / "once.csv", plain, 0)
    often = summarise_file(tmp_path / "often.csv", DataSection(**DATA, test_share=0), 0)
    assert (often.groups, often.unlabelled) == (once.rows, 8 * once.unlabelled)
    for one, many in zip(once.columns, often.capped(once.rows).columns, strict=True):
        told = {"kind", "values", "other", "codes", "cycles"}
        assert many.model_dump(include=told) == one.model_dump(include=told), one.name
        if one.moments:
            figures = [(own.count, own.mean, own.deviation) for own in (one.moments, many.moments)]
            assert figures[1] == pytest.approx(figures[0], abs=1e-9), one.name
    assert ("zqx" in often.model_dump_json().lower()) == (few == 5)


def test_too_few_groups_and_a_row_without_one_are_refused(tmp_path):
    visits(60).assign(who=lambda rows: rows["who"] % 4).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(EntireError, match=r"5 training groups by 'who'"):
        load_corpus(build_config({"data": DATA}, tmp_path))
    visits(60).assign(who=lambda rows: rows["who"].mask(rows.index == 3)).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(EntireError, match=r"row 5, column 'who'.*names no group"):
        load_corpus(build_config({"data": DATA}, tmp_path))
