"""Downloads, from a server on loopback."""

import errno
import hashlib
import io
import os
import shutil
import socket
import ssl
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from zipfile import ZipFile

import huggingface_hub
import numpy as np
import pytest
import trustme
from builders import avi_bytes, write_trajectory
from file_host import PAGE, serving
from video_builders import counting

from cplvid.core.errors import UserError
from cplvid.data.manifest import read_manifest
from cplvid.ingest import downloads, network, transfer
from cplvid.ingest.cards import Download, read_card

BIG = np.random.default_rng(0).bytes(32 * transfer.BLOCK)
HALF = len(BIG) // 2
QUOTA, HANG_UP = {"instead": (200, PAGE)}, {"instead": (None,)}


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
            patch.setattr("cplvid.ingest.preparation.read_all", None)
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


def leave_part(content, name=".big.part"):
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


@pytest.mark.parametrize(
    ("part", "ranges", "asked"),
    [
        (BIG[:HALF], "obeyed", [HALF]),
        (BIG[:HALF], "ignored", [HALF]),
        (BIG[:HALF], "refused", [HALF, 0]),
        (BIG[:HALF], "shifted", [HALF, 0]),
        (BIG, "obeyed", [len(BIG)]),
        (BIG + b"more", "obeyed", [len(BIG) + 4, 0]),
        (BIG[::-1], "obeyed", [len(BIG), 0]),
        (BIG[HALF:], "obeyed", [HALF, 0]),
    ],
    ids=["half", "ignored", "refused", "shifted", "whole", "too long", "whole but wrong", "half but wrong"],
)
def test_one_command_finishes_any_part_on_any_host(host, part, ranges, asked):
    leave_part(part)
    host.usual = {"ranges": ranges}
    assert fetched(offer(host, "robonet", {"big": BIG})) == BIG
    assert starts(host) == asked


def test_the_part_of_an_earlier_version_is_resumed(host):
    leave_part(BIG[:HALF], ".bigk3x_9a1z.gdown.part")
    assert fetched(offer(host, "robonet", {"big": BIG})) == BIG and starts(host) == [HALF]


def test_a_file_with_no_checksum_is_never_joined_to_a_part(host):
    leave_part(BIG[HALF:])
    host.script = [{"most": HALF}]
    assert fetched(offer(host, "robonet", {"big": BIG}).model_copy(update={"files": {"big": None}})) == BIG


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (500, "answered 500"),
        (503, "answered 503"),
        (429, "answered 429"),
        (HANG_UP, "was cut"),
        ({"most": 0}, "was cut"),
        ({"wait": 0.5}, "in time"),
    ],
)
def test_a_passing_failure_is_retried_a_few_times_and_costs_no_bytes(host, monkeypatch, failure, cause):
    leave_part(BIG[:HALF])
    card, host.usual = offer(host, "robonet", {"big": BIG}), failure
    with monkeypatch.context() as patch, pytest.raises(UserError, match=f"{cause}.*Repeat") as refusal:
        patch.setattr(transfer, "SECONDS_BETWEEN_BYTES", 0.05 if cause == "in time" else 60)
        fetched(card)
    assert host.pauses == list(network.PAUSES) and "--continue" not in str(refusal.value)
    host.script, host.usual = [failure] * 2, None
    assert fetched(card) == BIG and set(starts(host)) == {HALF}


def test_cuts_are_survived_for_as_long_as_the_file_grows(host):
    host.usual = {"most": len(BIG) // 8}
    assert fetched(offer(host, "robonet", {"big": BIG})) == BIG
    assert starts(host) == list(range(0, len(BIG), len(BIG) // 8))


def test_a_host_that_always_cuts_and_never_resumes_is_given_up(host):
    host.usual = {"most": HALF, "ranges": "ignored"}
    with pytest.raises(UserError, match="was cut"):
        fetched(offer(host, "robonet", {"big": BIG}))


def test_a_cut_with_no_announced_length_is_retried(host):
    host.script = [{"most": HALF, "length": False}]
    assert fetched(offer(host, "robonet", {"big": BIG})) == BIG


@pytest.mark.parametrize(("seconds", "pauses"), [(45, [45]), (3600, [])])
def test_the_pause_that_a_host_asks_for_is_kept_unless_it_is_long(host, seconds, pauses):
    host.script = [{"instead": (429, b"", {"Retry-After": seconds})}]
    with nullcontext() if pauses else pytest.raises(UserError, match=r"429.*later"):
        fetched(offer(host, "robonet", {"big": BIG}))
    assert host.pauses == pauses


@pytest.mark.parametrize(("answer", "cause"), [(QUOTA, "web page"), (403, "403"), (404, r"404.*moved")])
def test_a_refusal_is_not_retried_and_leaves_the_part(host, answer, cause):
    leave_part(BIG[:HALF])
    card, host.usual = offer(host, "robonet", {"big": BIG}), answer
    with pytest.raises(UserError, match=cause):
        fetched(card)
    host.usual = None
    assert fetched(card) == BIG and starts(host)[-1] == HALF and not host.pauses


@pytest.mark.parametrize(
    ("served", "cause"),
    [({"big": PAGE}, "web page"), ({"big": BIG[::-1]}, "sha1 is not"), ({}, "answered 404")],
)
def test_a_wrong_file_is_not_kept_and_the_message_says_how_to_fetch_by_hand(host, served, cause):
    card, host.files = offer(host, "robonet", {"big": BIG}), served
    with pytest.raises(UserError, match=f"{cause}.*browser.*--source:\n  {card.downloads['big'].url}"):
        fetched(card)
    assert len(host.asked) == 1
    assert not any(path.read_bytes() for path in downloads.cache_folder("robonet").iterdir())


def test_drives_warning_is_confirmed_and_its_quota_page_is_named(host, monkeypatch):
    monkeypatch.setattr(transfer, "DRIVE", "127.0.0.1")
    field = '<input type="hidden" name="t" value="1">'
    form = f'<form id="download-form" action="{host.address}/get">{field}</form>'
    leave_part(BIG[:HALF])
    card = offer(host, "robonet", {"big": BIG, "get?t=1": BIG})
    host.script = [warning := {"instead": (200, form.encode())}, QUOTA, warning]
    with pytest.raises(UserError, match=r"Google Drive.*quota.*browser"):
        fetched(card)
    assert fetched(card) == BIG and host.asked[-1] == ("get?t=1", f"bytes={HALF}-")


def test_with_no_connection_it_tries_once(host, closed_port):
    with pytest.raises(UserError, match=r"no connection.*browser"):
        fetched(at(offer(host, "robonet", {"big": BIG}), f"http://{closed_port}/big"))
    assert not host.pauses


def test_a_network_that_drops_in_mid_download_is_waited_for(host, closed_port):
    host.script = [{"most": HALF}, {"instead": (302, b"", {"Location": f"http://{closed_port}/big"})}]
    assert fetched(offer(host, "robonet", {"big": BIG})) == BIG and len(host.pauses) == 2


@pytest.fixture
def authority():
    return trustme.CA()


@pytest.fixture
def tls_host(authority, monkeypatch):
    authority.issue_cert("127.0.0.1").configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    with serving(monkeypatch, context) as server:
        yield server


def test_an_untrusted_certificate_is_named_and_the_advice_works(tls_host, authority, monkeypatch, tmp_path):
    card = offer(tls_host, "robonet", {"big": BIG})
    with pytest.raises(UserError, match=r"TLS certificate was refused.*REQUESTS_CA_BUNDLE"):
        fetched(card)
    assert not tls_host.pauses
    authority.cert_pem.write_to_path(tmp_path / "ours.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ours.pem"))
    tls_host.script = [{"most": HALF}]
    assert fetched(card) == BIG


def test_a_host_that_speaks_no_tls_is_named(host):
    with pytest.raises(UserError, match="TLS connection failed"):
        fetched(at(offer(host, "robonet", {"big": BIG}), f"https://127.0.0.1:{host.server_port}/big"))


@pytest.mark.parametrize("fault", ["down", "refuses", "wants a password"])
def test_a_proxys_fault_is_named(host, closed_port, monkeypatch, fault):
    card, scheme = offer(host, "robonet", {"big": BIG}), "https" if fault == "refuses" else "http"
    host.files[f"http://{closed_port}/big"[1:]] = BIG  # a proxy is asked for the whole address
    host.usual = 407
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(f"{scheme}_proxy", f"http://{closed_port}" if fault == "down" else host.address)
    with pytest.raises(UserError, match=r"the proxy .*HTTPS_PROXY"):
        fetched(at(card, f"{scheme}://{closed_port}/big"))
    assert not host.pauses


def test_the_hubs_library_has_its_faults_named_too(host, tls_host, closed_port):
    def reason(address):
        with pytest.raises(Exception) as raised:
            huggingface_hub.HfApi(address, token=False).list_repo_refs("lab/arm")
        return network.diagnose(raised.value).reason

    host.files["api/models/lab/arm/refs"], host.script = b"{}", [503, HANG_UP, {"most": 1}]
    assert [reason(host.address) for _ in range(3)] == [
        "the host answered 503 Service Unavailable",
        *[network.CUT] * 2,
    ]
    assert "TLS certificate" in reason(tls_host.address)
    assert reason(f"http://{closed_port}") == network.NO_CONNECTION


def test_a_disk_that_fills_is_named_and_the_part_stays(host, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    card = offer(host, "robonet", {"big": BIG})
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"disk is full\. Make room"):
        patch.setattr(os, "fsync", full)
        fetched(card)
    assert fetched(card) == BIG and starts(host) == [0, len(BIG)]


def test_two_commands_download_a_file_once(host):
    card, host.usual = offer(host, "robonet", {"big": BIG}), {"wait": 0.3}
    with ThreadPoolExecutor(2) as pool:
        assert all(content == BIG for content in pool.map(fetched, [card] * 2))
    assert len(host.asked) == 1


def test_too_little_disk_is_found_before_any_request(host, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(UserError, match=r"needs 2.1 MB.*1.0 MB free.*CPLVID_CACHE"):
        downloads.download("robonet", offer(host, "robonet", {"big": BIG}), ["big"])
    assert not host.asked
