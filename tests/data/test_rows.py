import numpy as np

from entire.data import commitments, examples, row_digests
from entire.data.rows import Rows
from hospitals import corpus_in, write_sites


def test_rows_have_the_digests_of_the_same_tensors():
    rng = np.random.default_rng(0)
    rows = Rows(rng.normal(size=(700, 3)), rng.integers(0, 2, 700)).subset(rng.permutation(600))
    tensors = examples.ExampleMaker(None)(rows)
    assert row_digests.commitment(rows) == commitments.commitment(tensors)
    assert row_digests.data_digest([("a", rows)]) == examples.data_digest([("a", tensors)])


def test_the_rows_of_sign_up_are_found_among_later_ones(tmp_path):
    write_sites(tmp_path)
    rows, table = corpus_in(tmp_path).train, tmp_path / "table.csv"
    first, scattered = rows.subset(np.arange(50)), rows.subset(np.arange(0, 100, 2))
    assert row_digests.signed_part(rows, row_digests.commitment(first), 50).rows.tolist() == first.rows.tolist()
    digest = row_digests.commitment(scattered)
    assert row_digests.signed_part(rows, digest, 50, table) is None
    row_digests.marks_file(table, digest).write_bytes(b"".join(row_digests.marks(scattered)))
    assert row_digests.signed_part(rows, digest, 50, table).rows.tolist() == scattered.rows.tolist()


def test_a_table_has_a_column_for_each_feature_in_its_own_units(tmp_path):
    east = write_sites(tmp_path)["east"]
    expected = east.iloc[:, :5].assign(chol=east["chol"].replace(-9, np.nan), sex=east["sex"] == "m")
    np.testing.assert_array_equal(corpus_in(tmp_path).train.inputs[:120], expected.to_numpy(float))
