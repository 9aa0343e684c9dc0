import hashlib
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pooch
import pytest
from scipy import sparse

from probrec.data import datasets, encode_features, read
from probrec.data.inclusion import inclusion_chances

ARCHIVES = {
    "ml-1m": {
        "ml-1m/ratings.dat": "1::10::5::978300760\n2::10::3::978302109\n",
        "ml-1m/users.dat": "1::F::25::10::01234\n2::M::56::16::99999\n",
        "ml-1m/movies.dat": "10::Café: 2 (1990)::Comedy|Drama\n11::Unrated (2000)::Drama\n",
    },
    "lastfm-2k": {"user_artists.dat": "userID\tartistID\tweight\r\n2\t51\t138\r\n"},
}


@pytest.fixture
def requests(tmp_path, monkeypatch):
    """Serves small archives on the loopback address in place of every publisher."""
    seen = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            seen.append(self.path)

    server = HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path))
    sources = {}
    for name, members in ARCHIVES.items():
        path = tmp_path / f"{name}.zip"
        with zipfile.ZipFile(path, "w") as archive:
            for member, text in members.items():
                archive.writestr(member, text.encode("latin-1"))
        url = f"http://127.0.0.1:{server.server_port}/{path.name}"
        sources[name] = url, hashlib.sha256(path.read_bytes()).hexdigest()
    monkeypatch.setattr(datasets, "SOURCES", sources)
    monkeypatch.setattr(pooch, "os_cache", lambda _: tmp_path / "cache")
    monkeypatch.delenv("PROBREC_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield seen
    server.shutdown()
    server.server_close()


def test_a_set_is_downloaded_once(requests):
    data = datasets.movielens_1m().with_features(*datasets.side_features("ml-1m"))
    assert data.to_frame().values.tolist() == [[1, 10, 5, 978300760], [2, 10, 3, 978302109]]
    assert data.item_features.loc[10].tolist() == ["Café: 2 (1990)", 1990, True, True]
    assert data.user_features.loc[2].tolist() == [56, "M", 16]
    assert datasets.lastfm().value.tolist() == [138]
    assert requests == ["/ml-1m.zip", "/lastfm-2k.zip"]


def test_a_wrong_checksum_or_a_failed_download_is_refused(requests, tmp_path):
    (tmp_path / "ml-1m.zip").write_bytes(b"something else")
    with pytest.raises(ValueError, match=r"(?s)SHA256.*PROBREC_DATA"):
        datasets.movielens_1m()
    (tmp_path / "lastfm-2k.zip").unlink()
    with pytest.raises(ValueError, match=r"(?s)404.*PROBREC_DATA"):
        datasets.lastfm()


def test_a_named_folder_is_never_a_download(requests, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"has no ml-1m/ratings\.dat"):
        datasets.movielens_1m(tmp_path)
    monkeypatch.setenv("PROBREC_DATA", str(tmp_path))
    with pytest.raises(ValueError, match=r"has no ml-1m/ratings\.dat"):
        datasets.movielens_1m()
    (tmp_path / "ratings.dat").write_text("1::2::3::978300760\n")
    assert len(datasets.movielens_1m()) == 1
    assert requests == []


@pytest.mark.real_data
def test_movielens_100k(data_folder):
    data = datasets.movielens_100k(data_folder)
    frame = data.to_frame()
    np.testing.assert_array_equal(frame, np.loadtxt(data_folder / "ml-100k" / "u.data"))
    train, test = datasets.movielens_100k_fold(1, data_folder)
    assert (len(train), len(test), train.part.test) == (80_000, 20_000, 0.2)
    assert train.shape == test.shape == data.shape == (943, 1682)
    assert (train.to_sparse() + test.to_sparse() != data.to_sparse()).nnz == 0
    assert np.isnan(inclusion_chances(test)).all()  # The fold was not drawn at random.
    described = data.with_features(*datasets.side_features("ml-100k", data_folder))
    assert described.item_features.loc[1, "title"] == "Toy Story (1995)"
    assert encode_features(described.item_features).shape == (1682, 20)


@pytest.mark.real_data
def test_movielens_small(data_folder):
    data = datasets.movielens_small(data_folder)
    assert data.levels.tolist() == [n / 2 for n in range(1, 11)]
    assert data.items.isin(datasets.side_features("ml-latest-small", data_folder).items.index).all()


@pytest.mark.real_data
def test_lastfm(data_folder):
    data = read(data_folder / "lastfm-2k" / "user_artists.dat")
    assert (len(data), data.shape, data.value.max()) == (92_834, (1892, 17_632), 352_698)
    assert (data.weight, data.levels) == (None, None)
    assert data.items.equals(datasets.side_features("lastfm-2k", data_folder).items.index)


@pytest.mark.real_data
def test_coat(data_folder):
    coat = datasets.coat(data_folder)
    assert coat.train.shape == coat.test.shape == coat.propensities.shape == (290, 300)
    assert (set(coat.train.user_counts), set(coat.test.user_counts)) == ({24}, {16})
    assert coat.train.with_features(coat.user_features, coat.item_features).shape == (290, 300)


@pytest.mark.parametrize("form", ["txt", "npz"])
def test_gowalla_is_read_from_lists_or_matrices(tmp_path, form):
    parts = {"train": [[1, 1, 0], [0, 1, 0]], "test": [[0, 0, 1], [1, 0, 1]]}
    for name, rows in parts.items():
        if form == "npz":
            sparse.save_npz(tmp_path / name, sparse.csr_array(rows))
        else:
            lines = (" ".join(map(str, [n, *np.flatnonzero(row)])) for n, row in enumerate(rows))
            (tmp_path / f"{name}.txt").write_text("\n".join(lines))
    for data, rows in zip(datasets.gowalla(tmp_path), parts.values(), strict=True):
        assert data.to_sparse().toarray().tolist() == rows
        assert (data.kind, data.has_values, data.part.by) == ("counts", False, "user")


def test_gowalla_is_never_downloaded(monkeypatch):
    monkeypatch.delenv("PROBREC_DATA", raising=False)
    with pytest.raises(ValueError, match="Name its folder"):
        datasets.gowalla()
