import functools
import gzip
import hashlib
import http.server
import struct
import tarfile
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch

from entire import EntireError
from entire.config.loading import build_config
from entire.data import images
from entire.data.corpus import load_images
from entire.data.partitions import partition

PIXELS = np.random.default_rng(0).integers(256, size=(40, 28, 28), dtype=np.uint8)


def write_idx(folder):
    folder.mkdir()
    for part in ("train", "t10k"):
        (folder / f"{part}-images-idx3-ubyte.gz").write_bytes(
            gzip.compress(struct.pack(">4I", 2051, 40, 28, 28) + PIXELS.tobytes())
        )
        (folder / f"{part}-labels-idx1-ubyte.gz").write_bytes(
            gzip.compress(struct.pack(">2I", 2049, 40) + bytes(range(10)) * 4)
        )
    return folder


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Serve a folder on loopback as a data set's source. Returns the paths that were asked for."""
    asked, servers = [], []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    def serve(name, folder):
        server = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
        servers.append(server)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        sums = {file: hashlib.md5((folder / file).read_bytes()).hexdigest() for file in images.SOURCES[name].md5}
        monkeypatch.setitem(
            images.SOURCES, name, replace(images.SOURCES[name], url=f"http://127.0.0.1:{server.server_port}/", md5=sums)
        )
        return asked

    monkeypatch.setenv("ENTIRE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


def test_a_data_set_is_downloaded_once(tmp_path, mirror):
    asked = mirror("mnist", write_idx(tmp_path / "served"))
    for _ in range(2):
        corpus = load_images("mnist", None)
    assert len(asked) == 4
    assert corpus.train.inputs[:, 0] == pytest.approx((PIXELS - 33.3) / 78.6, abs=1e-5)
    assert corpus.test.targets[:11].tolist() == [*range(10), 0]


def test_a_download_with_the_wrong_checksum_is_refused_and_not_kept(tmp_path, mirror):
    mirror("mnist", write_idx(tmp_path / "served"))
    (tmp_path / "served" / "train-images-idx3-ubyte.gz").write_bytes(b"something else")
    with pytest.raises(EntireError, match="does not match"):
        load_images("mnist", None)
    assert not list((tmp_path / "cache" / "mnist").iterdir())


def test_cifar_is_unpacked_from_its_archive(tmp_path, mirror, monkeypatch):
    monkeypatch.setattr(images, "_CIFAR_BATCH", 2)
    (tmp_path / "batch").write_bytes((bytes([7]) + bytes([10]) * 1024 + bytes([20]) * 1024 + bytes([30]) * 1024) * 2)
    with tarfile.open(tmp_path / "cifar-10-binary.tar.gz", "w:gz") as archive:
        for name in ("test_batch", *(f"data_batch_{number}" for number in range(1, 6))):
            archive.add(tmp_path / "batch", f"cifar-10-batches-bin/{name}.bin")
    mirror("cifar-10", tmp_path)
    train = load_images("cifar-10", None).train
    assert (train.inputs.shape, train.targets.tolist()) == ((10, 3, 32, 32), [7] * 10)
    assert train.inputs[0, :, 5, 5].tolist() == pytest.approx([-115.3 / 63, -103 / 62.1, -83.9 / 66.7])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "has no file train-images"),
        (lambda path: path.write_bytes(path.read_bytes()[:900]), "truncated or damaged"),
        (
            lambda path: path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes())[:900])),
            "promises 31,360 bytes",
        ),
    ],
)
def test_a_missing_or_truncated_file_is_named(cli, tmp_path, spoil, cause):
    spoil(write_idx(tmp_path / "data") / "train-images-idx3-ubyte.gz")
    done = cli("run", "--out", "run", data__name="mnist", data__path="data")
    assert (done.code, cause in done.err, (tmp_path / "run").exists()) == (2, True, False)


@pytest.mark.parametrize(("name", "fewest", "most"), [("sorted", 1, 1), ("iid", 9, 10), ("dirichlet", 2, 6)])
def test_partitions_deal_every_row_once(name, fewest, most):
    labels = np.arange(1000) % 10
    parts = partition(name, labels, 20, 0.1, np.random.default_rng(0))
    assert sorted(np.concatenate(parts)) == list(range(1000))
    assert len(parts) == 20
    assert min(map(len, parts)) >= 1
    assert fewest <= np.mean([len(set(labels[rows])) for rows in parts]) <= most


def test_reading_ahead_gives_the_same_pixels_and_downloads_nothing(tmp_path, mirror):
    asked = mirror("mnist", write_idx(tmp_path / "served"))
    config = build_config({}, tmp_path, {"data.name": "mnist"})
    with images.reading_ahead(config):
        assert (images._ahead, asked) == ({}, [])
        plain = load_images("mnist", None).train.inputs
    with images.reading_ahead(config):
        assert images._ahead
        assert np.array_equal(load_images("mnist", None).train.inputs, plain)
        assert not images._ahead
    # The digests of stored runs were made with PyTorch's arithmetic.
    assert torch.from_numpy(plain[:, 0]).equal(
        (torch.tensor(PIXELS).float() - torch.tensor([33.3])) / torch.tensor([78.6])
    )
