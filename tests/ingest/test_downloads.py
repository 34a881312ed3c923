"""Downloads, from a server on loopback."""

import hashlib
import io
import re
import shutil
import socket
import ssl
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import trustme
from builders import avi_bytes, write_trajectory
from file_host import PAGE, serving
from video_builders import counting

from cplvid.core.errors import UserError
from cplvid.data.manifest import read_manifest
from cplvid.ingest.cards import Download, read_card
from cplvid.ingest.downloads import cache as downloads
from cplvid.ingest.downloads import transfer

BIG = np.random.default_rng(0).bytes(2**22)
HALF = len(BIG) // 2
HANG_UP = {"instead": (None,)}


@pytest.fixture
def host(monkeypatch):
    with serving(monkeypatch) as server:
        yield server


def offer(host, name, files):
    """Return the data set's card, as if these were its files."""
    host.files |= files
    return read_card(name).model_copy(
        update={
            "files": {file: f"sha1:{hashlib.sha1(content).hexdigest()}" for file, content in files.items()},
            "downloads": {
                file: Download(url=f"{host.address}/{file}", bytes=len(files[file])) for file in files
            },
        }
    )


@pytest.mark.parametrize("name", ["kth", "robonet", "cifar10"])
def test_every_file_of_a_card_has_an_address(name):
    assert read_card(name).files.keys() == read_card(name).downloads.keys()


def test_kth_fetches_only_its_tasks_after_stating_terms_and_size_and_then_uses_the_cache(
    cplvid, host, monkeypatch, tmp_path
):
    with ZipFile(stored := io.BytesIO(), "w") as archive:
        archive.writestr("person01_boxing_d1_uncomp.avi", avi_bytes(counting()))
    files = {"00sequences.txt": b"person01_boxing_d1 frames 1-12", "boxing.zip": stored.getvalue()}
    card = offer(host, "kth", files | {"walking.zip": b""})
    monkeypatch.setattr("cplvid.ingest.sources.kth.read_card", lambda name: card)
    status, output, _ = cplvid("prepare", "kth", "--tasks", "boxing")
    assert status == 0 and output.index("Non-commercial") < output.index("111.") < output.index("download ")
    assert read_manifest(tmp_path / "data/kth").tasks[0].shards["train"][0].frames == 12
    assert "Using the copy" in cplvid("prepare", "kth", "--tasks", "boxing", "--out", "again")[1]
    assert [name for name, _ in host.asked] == list(files)


@pytest.mark.parametrize(
    ("options", "file"), [([], "robonet.tar.gz"), (["--sample"], "robonet_sampler.tar.gz")]
)
def test_robonet_fetches_the_whole_or_the_sampler(cplvid, host, monkeypatch, tmp_path, options, file):
    with tarfile.open(fileobj=(stored := io.BytesIO()), mode="w:gz") as tar:
        tar.add(write_trajectory(tmp_path / "a", counting(4), np.zeros((3, 5))), "hdf5/penn_1.hdf5")
    card = offer(host, "robonet", dict.fromkeys(read_card("robonet").files, stored.getvalue()))
    monkeypatch.setattr("cplvid.ingest.sources.robonet.source.read_card", lambda name: card)
    status, output, _ = cplvid("prepare", "robonet", *options)
    assert status == 0 and "penn: 1 training" in output and host.asked == [(file, None)]


def robonet_archives(host, monkeypatch, tmp_path):
    files, trajectory = {}, write_trajectory(tmp_path / "a", counting(4), np.zeros((3, 5)))
    for file, count in (("robonet_sampler.tar.gz", 1), ("robonet.tar.gz", 3)):
        with tarfile.open(tmp_path / file, "w:gz") as tar:
            for number in range(count):
                tar.add(trajectory, f"hdf5/penn_{number}.hdf5")
        files[file] = (tmp_path / file).read_bytes()
    card = offer(host, "robonet", files)
    monkeypatch.setattr("cplvid.ingest.sources.robonet.source.read_card", lambda name: card)


@pytest.mark.parametrize("first", [["--sample"], ["--source", "robonet_sampler.tar.gz"]])
def test_other_data_in_out_is_refused_before_a_download_or_any_decoding(
    cplvid, host, monkeypatch, tmp_path, first
):
    robonet_archives(host, monkeypatch, tmp_path)
    assert cplvid("prepare", "robonet", *first)[0] == 0
    host.asked.clear()
    for then in (
        ["robonet"],
        ["robonet", "--source", "robonet.tar.gz"],
        ["robonet", "--sample", "--all-cameras"],
        ["robonet", "--sample", "--tasks", "penn"],
        ["kth", "--out", "data/robonet"],
    ):
        with monkeypatch.context() as patch:
            patch.setattr("cplvid.ingest.preparation.outcomes", None)
            patch.setattr(downloads, "fetch", None)
            status, _, errors = cplvid("prepare", *then)
        assert status and "holds other data" in errors and "--overwrite" in errors
    assert "penn: 2 training" in cplvid("prepare", "robonet", "--overwrite")[1]
    shutil.rmtree(downloads.cache_folder("robonet"))
    assert cplvid("prepare", "robonet")[0] == 0 and len(host.asked) == 2


@pytest.mark.parametrize(
    ("options", "free", "fits"),
    [
        (["robonet"], 50e9, False),
        (["robonet"], 53e9, True),
        (["robonet", "--all-cameras"], 70e9, False),
        (["robonet", "--frame-size", "128"], 70e9, False),
        (["robonet", "--tasks", "google"], 42e9, True),
        (["kth"], 2e9, False),
        (["kth"], 4e9, True),
    ],
)
def test_the_room_counts_the_archive_the_decoded_files_and_the_shards(
    cplvid, monkeypatch, options, free, fits
):
    def fetch(*_):
        raise UserError("The download began.")

    usage = shutil.disk_usage(".")._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    monkeypatch.setattr(downloads, "fetch", fetch)
    assert ("The download began" if fits else "Make room") in cplvid("prepare", *options)[2]


def fetched(card):
    folder = downloads.download("robonet", card, ["big"])
    assert {path.name for path in folder.iterdir()} <= {"big", ".lock"}
    return (folder / "big").read_bytes()


def leave_part(content, name=".bigk3x_9a1z.gdown.part"):
    downloads.cache_folder("robonet").mkdir()
    (downloads.cache_folder("robonet") / name).write_bytes(content)


def starts(host):
    return [int(span[6:-1]) if span else 0 for _, span in host.asked]


def at(card, url):
    return card.model_copy(update={"downloads": {"big": Download(url=url, bytes=1)}})


@pytest.fixture
def closed_port():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{silent.getsockname()[1]}"


def test_a_part_is_resumed_and_counts_in_the_checksum(host):
    leave_part(BIG[:HALF])
    assert fetched(offer(host, "robonet", {"big": BIG})) == BIG and starts(host)[-1] == HALF


def test_a_wrong_part_is_dropped(host):
    leave_part(BIG[HALF:])
    with pytest.raises(UserError, match="sha1"):
        fetched(card := offer(host, "robonet", {"big": BIG}))
    assert fetched(card) == BIG


@pytest.mark.parametrize("ranges", ["ignored", "shifted"])
def test_where_a_host_cannot_resume_the_message_names_the_part_to_delete(host, ranges):
    card, host.usual = offer(host, "robonet", {"big": BIG}), {"ranges": ranges}
    host.script = [{"most": HALF}]
    with pytest.raises(UserError, match="byte range") as refusal:
        fetched(card)
    Path(re.search(r"delete (.*\.part)", str(refusal.value))[1]).unlink()
    assert fetched(card) == BIG


def test_a_file_with_no_checksum_is_never_joined_to_a_part(host):
    leave_part(BIG[HALF:])
    host.script = [{"most": HALF}]
    assert fetched(offer(host, "robonet", {"big": BIG}).model_copy(update={"files": {"big": None}})) == BIG


@pytest.mark.parametrize(
    ("failure", "cause", "pauses"),
    [
        (HANG_UP, "closed connection", transfer.RETRIES),
        ({"most": 0}, "IncompleteRead", transfer.RETRIES),
        ({"wait": 0.3}, "timed out", transfer.RETRIES),
        ({"instead": (200, PAGE)}, "byte range", 0),
        (503, "503", 0),
    ],
)
def test_a_failure_is_named_and_leaves_the_part(host, monkeypatch, failure, cause, pauses):
    leave_part(BIG[:HALF])
    card, host.usual = offer(host, "robonet", {"big": BIG}), failure
    with monkeypatch.context() as patch, pytest.raises(UserError, match=cause):
        patch.setattr(transfer, "TIMEOUT", 0.05 if cause == "timed out" else 60)
        fetched(card)
    assert len(host.pauses) == pauses
    host.usual = None
    assert fetched(card) == BIG and starts(host)[-1] == HALF


def test_cuts_are_survived_for_as_long_as_the_file_grows(host):
    host.usual = {"most": len(BIG) // 8}
    assert fetched(offer(host, "robonet", {"big": BIG})) == BIG
    assert sorted({*starts(host)}) == list(range(0, len(BIG), len(BIG) // 8))


@pytest.mark.parametrize(
    ("served", "cause"),
    [({"big": PAGE}, "web page"), ({"big": BIG[::-1]}, "sha1 is not"), ({}, "404")],
)
def test_a_wrong_file_is_not_kept_and_the_message_says_how_to_fetch_by_hand(host, served, cause):
    card, host.files = offer(host, "robonet", {"big": BIG}), served
    with pytest.raises(UserError, match=f"{cause}.*browser.*--source:\n  {card.downloads['big'].url}"):
        fetched(card)
    assert len(host.asked) == 1
    assert not any(path.read_bytes() for path in downloads.cache_folder("robonet").iterdir())


def test_with_no_connection_the_cause_is_named(host, closed_port):
    with pytest.raises(UserError, match="Connection refused"):
        fetched(at(offer(host, "robonet", {"big": BIG}), f"http://{closed_port}/big"))


@pytest.fixture
def authority():
    return trustme.CA()


@pytest.fixture
def tls_host(authority, monkeypatch):
    authority.issue_cert("127.0.0.1").configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    with serving(monkeypatch, context) as server:
        yield server


def test_an_untrusted_certificate_is_named_and_can_be_trusted(tls_host, authority, monkeypatch, tmp_path):
    card = offer(tls_host, "robonet", {"big": BIG})
    with pytest.raises(UserError, match="certificate verify failed"):
        fetched(card)
    assert not tls_host.pauses
    authority.cert_pem.write_to_path(tmp_path / "ours.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ours.pem"))
    tls_host.script = [{"most": HALF}]
    assert fetched(card) == BIG


def test_two_commands_download_a_file_once(host):
    card, host.usual = offer(host, "robonet", {"big": BIG}), {"wait": 0.3}
    with ThreadPoolExecutor(2) as pool:
        assert all(content == BIG for content in pool.map(fetched, [card] * 2))
    assert len(host.asked) == 1


def test_too_little_disk_is_found_before_any_request(host, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(UserError, match=r"needs 4.2 MB.*1.0 MB free.*CPLVID_CACHE"):
        downloads.download("robonet", offer(host, "robonet", {"big": BIG}), ["big"])
    assert not host.asked
