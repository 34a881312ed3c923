"""Downloads, from a server on loopback."""

import hashlib
import io
import shutil
import socket
import tarfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from zipfile import ZipFile

import numpy as np
import pytest
from builders import avi_bytes, write_trajectory
from gdown.exceptions import FileURLRetrievalError
from video_builders import counting

from cplvid.core.errors import UserError
from cplvid.data import downloads
from cplvid.data.cards import Download, read_card
from cplvid.data.manifest import read_manifest

BIG = np.random.default_rng(0).bytes(2_000_000)
PAGE = b"\n<!DOCTYPE html><title>Quota exceeded</title>"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name, span = self.path[1:], self.headers.get("Range")
        self.server.asked.append((name, span))
        if name not in self.server.files:
            return self.send_error(404)
        content = self.server.files[name]
        first = int(span[6:-1]) if span and content != PAGE else 0
        self.send_response(206 if first else 200)
        self.send_header("Content-Type", "text/html" if content == PAGE else "application/octet-stream")
        self.send_header("Content-Length", str(len(content) - first))
        if first:
            self.send_header("Content-Range", f"bytes {first}-{len(content) - 1}/{len(content)}")
        self.end_headers()
        return self.wfile.write(content[first : self.server.stops_at])

    def log_message(self, *_):
        pass


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.stops_at = {}, [], None
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def offer(host, name, files):
    """Return the data set's card, as if these were its files."""
    host.files |= files
    address = f"http://127.0.0.1:{host.server_port}"
    return read_card(name).model_copy(
        update={
            "files": {file: f"sha1:{hashlib.sha1(content).hexdigest()}" for file, content in files.items()},
            "downloads": {file: Download(url=f"{address}/{file}", bytes=len(files[file])) for file in files},
        }
    )


@pytest.mark.parametrize("name", ["kth", "robonet", "cifar10"])
def test_every_file_of_a_card_has_an_address(name):
    assert read_card(name).files.keys() == read_card(name).downloads.keys()


def test_kth_fetches_only_its_tasks_after_stating_terms_and_size_and_then_uses_the_cache(
    cplvid, host, monkeypatch, no_workers, tmp_path
):
    with ZipFile(stored := io.BytesIO(), "w") as archive:
        archive.writestr("person01_boxing_d1_uncomp.avi", avi_bytes(counting()))
    files = {"00sequences.txt": b"person01_boxing_d1 frames 1-12", "boxing.zip": stored.getvalue()}
    card = offer(host, "kth", files | {"walking.zip": b""})
    monkeypatch.setattr("cplvid.data.sources.kth.read_card", lambda name: card)
    status, output, _ = cplvid("prepare", "kth", "--tasks", "boxing")
    assert status == 0 and output.index("Non-commercial") < output.index("111.") < output.index("download ")
    assert read_manifest(tmp_path / "data/kth").tasks[0].shards["train"][0].frames == 12
    assert "Using the copy" in cplvid("prepare", "kth", "--tasks", "boxing", "--out", "again")[1]
    assert [name for name, _ in host.asked] == list(files)


@pytest.mark.parametrize(
    ("options", "file"), [([], "robonet.tar.gz"), (["--sample"], "robonet_sampler.tar.gz")]
)
def test_robonet_fetches_the_whole_or_the_sampler(
    cplvid, host, monkeypatch, no_workers, tmp_path, options, file
):
    with tarfile.open(fileobj=(stored := io.BytesIO()), mode="w:gz") as tar:
        tar.add(write_trajectory(tmp_path / "a", counting(4), np.zeros((3, 5))), "hdf5/penn_1.hdf5")
    card = offer(host, "robonet", dict.fromkeys(read_card("robonet").files, stored.getvalue()))
    monkeypatch.setattr("cplvid.data.sources.robonet.read_card", lambda name: card)
    status, output, _ = cplvid("prepare", "robonet", *options)
    assert status == 0 and "penn: 1 training" in output and host.asked == [(file, None)]


def test_a_broken_download_goes_on_from_where_it_was_even_after_a_quota_page(host):
    card, host.stops_at = offer(host, "robonet", {"big": BIG}), 1_500_000
    with pytest.raises(UserError, match="Repeat the command"):
        downloads.download("robonet", card, ["big"])
    host.files["big"], host.stops_at = PAGE, None
    with pytest.raises(UserError, match=r"partial file is preserved.*browser"):
        downloads.download("robonet", card, ["big"])
    host.files["big"] = BIG
    folder = downloads.download("robonet", card, ["big"])
    assert (folder / "big").read_bytes() == BIG and int(host.asked[-1][1][6:-1]) > 1_000_000
    assert {path.name for path in folder.iterdir()} <= {"big", ".lock"}


@pytest.mark.parametrize(
    ("served", "cause"),
    [({"big": PAGE}, "web page"), ({"big": BIG[::-1]}, "sha1 is not"), ({}, "answered 404")],
)
def test_a_wrong_file_is_not_kept_and_the_message_says_how_to_fetch_by_hand(host, served, cause):
    card, host.files = offer(host, "robonet", {"big": BIG}), served
    with pytest.raises(UserError, match=f"{cause}.*browser.*--source:\n  {card.downloads['big'].url}"):
        downloads.download("robonet", card, ["big"])
    assert not any(
        contents for path in downloads.cache_folder("robonet").iterdir() if (contents := path.read_bytes())
    )


def test_with_no_connection_or_drives_refusal_it_tries_once(host, monkeypatch):
    card = offer(host, "robonet", {"big": BIG})
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        card.downloads["big"] = Download(url=f"http://127.0.0.1:{silent.getsockname()[1]}/big", bytes=1)
        with pytest.raises(UserError, match=r"no connection.*browser"):
            downloads.download("robonet", card, ["big"])

    def refuse(*_, **__):
        raise FileURLRetrievalError("Too many users have viewed or downloaded this file recently.")

    monkeypatch.setattr(downloads.gdown, "download", refuse)
    with pytest.raises(UserError, match=r"quota.*browser"):
        downloads.download("robonet", card, ["big"])


def test_too_little_disk_is_found_before_any_request(host, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(UserError, match=r"needs 2.0 MB.*1.0 MB free.*CPLVID_CACHE"):
        downloads.download("robonet", offer(host, "robonet", {"big": BIG}), ["big"])
    assert not host.asked
