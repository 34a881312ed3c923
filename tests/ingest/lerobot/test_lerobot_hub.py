"""Hub ids, against a server on loopback that answers as the Hub does."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants
from lerobot_sets import TOP, WRIST, change_rows, episode_file, marks_of, read_plan, write_set

from cplvid.core.errors import UserError
from cplvid.ingest.sources.lerobot.source import plan


def commit_of(revision):
    return hashlib.sha1(revision.encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    """Serves `server.root/OWNER/NAME`. Each revision has a commit, and a tag has a hash of its own too."""

    def do_GET(self):
        self.server.requests.append(path := unquote(urlsplit(self.path).path))
        _, owner, name, verb, *rest = path.removeprefix("/api").strip("/").split("/")
        if verb == self.server.stalled:
            return self.server.done.wait()
        if self.server.busy:
            return self.answer(self.server.busy.pop(), headers=self.server.busy_headers)
        if name == "gated":
            return self.answer(403, headers={"X-Error-Code": "GatedRepo"})
        if not (root := self.server.root / owner / name).is_dir():
            return self.answer(404, headers={"X-Error-Code": "RepoNotFound"})
        if verb == "resolve":
            return self.file(root.joinpath(*rest[1:]), rest[0])
        files = {path.relative_to(root).as_posix(): path for path in root.rglob("*") if path.is_file()}
        if verb == "refs":
            refs = {"converts": [], "tags": self.server.tags, "branches": self.server.branches}
            body = {
                kind: [{"name": one, "ref": one, "targetCommit": commit_of(kind + one)} for one in names]
                for kind, names in refs.items()
            }
        elif verb == "revision":
            commit = rest[0] if len(rest[0]) == 40 else commit_of(rest[0])
            body = {"id": f"{owner}/{name}", "sha": commit, "siblings": [{"rfilename": one} for one in files]}
        else:
            body = [
                {"type": "file", "path": one, "size": path.stat().st_size, "oid": self.digest(path)}
                for one, path in files.items()
            ]
        return self.answer(200, json.dumps(body).encode())

    do_HEAD = do_GET

    def digest(self, path):
        return hashlib.sha1(path.read_bytes()).hexdigest()

    def file(self, path, commit):
        if not path.is_file():
            return self.answer(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        if path.name in self.server.failing:
            return self.answer(400)
        return self.answer(
            200, path.read_bytes(), {"ETag": f'"{self.digest(path)}"', "X-Repo-Commit": commit}
        )

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.root, server.requests, server.failing = tmp_path / "hub", [], []
        server.tags, server.branches, server.busy = ["v2.1"], ["main"], []
        server.busy_headers, server.pauses, server.stalled, server.done = {}, [], None, threading.Event()
        monkeypatch.setattr("time.sleep", server.pauses.append)
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.done.set()
        server.shutdown()


def videos_asked_for(hub):
    return sorted({"/".join(path.split("/")[-2:]) for path in hub.requests if path.endswith(".mp4")})


def test_one_commit_is_fetched_metadata_first_and_no_other_cameras_video(hub):
    write_set(hub.root / "lab/arm", cameras=(WRIST, TOP), tasks=["lift", "drop", "lift"])
    made = plan(Path("lab/arm"), ["lift"])
    assert made.options["commits"] == {"lab/arm": commit_of("v2.1")}
    assert hub.requests[:2] == ["/api/datasets/lab/arm/refs", "/api/datasets/lab/arm/revision/v2.1"]
    assert all(commit_of("v2.1") in path for path in hub.requests[2:])
    metadata = ["/meta/" in path for path in hub.requests if "/resolve/" in path]
    assert metadata == sorted(metadata, reverse=True)
    assert videos_asked_for(hub) == [f"{TOP}/episode_000000.mp4", f"{TOP}/episode_000002.mp4"]
    assert marks_of(read_plan(made)[0][2][0].frames) == [(2, frame, 1) for frame in range(12)]

    hub.requests.clear()
    again = plan(Path("lab/arm"), ["lift"])
    assert [one.stamp for one in again.recordings] == [one.stamp for one in made.recordings]
    assert not [path for path in hub.requests if "/resolve/" in path]


@pytest.mark.parametrize(
    ("tags", "branches", "revision"),
    [
        (["v2.0", "v2.1"], ["main", "v3.0"], "v3.0"),
        (["v1.6", "v2.0"], ["main"], "v2.0"),
        ([], ["main"], "main"),
    ],
)
def test_the_highest_version_is_taken_and_read_as_its_own_metadata_says(hub, tags, branches, revision):
    write_set(hub.root / "lab/arm", "v3.0", per_file={"data": 2, "meta": 2})
    hub.tags, hub.branches = tags, branches
    made = plan(Path("lab/arm"))
    assert made.options["commits"] == {"lab/arm": commit_of(revision)}
    assert list(read_plan(made)[0]) == [0, 1, 2]


def test_several_ids_are_a_task_each_and_a_video_that_the_hub_lacks_is_skipped(hub):
    for name in ("lab/zebra", "lab/arm", "other/arm"):
        write_set(hub.root / name)
    episode_file(hub.root / "lab/zebra", 2, "mp4").unlink()
    made = plan(Path("lab/zebra, lab/arm,other/arm"))
    assert (list(made.tasks), list(made.skipped)) == (
        ["zebra", "lab-arm", "other-arm"],
        ["zebra/episode_000002"],
    )


def test_a_folder_wins_over_the_id_of_its_name(hub, tmp_path):
    write_set(hub.root / "lab/arm", tasks=["far"] * 3)
    write_set(tmp_path / "lab/arm", tasks=["near"] * 3)
    assert (list(plan(Path("lab/arm")).tasks), hub.requests) == (["near"], [])


def test_a_busy_hub_is_asked_again_a_few_times_and_then_named(hub):
    write_set(hub.root / "lab/arm")
    hub.busy = [503] * 7
    with pytest.raises(UserError, match="503"):
        plan(Path("lab/arm"))
    assert len(plan(Path("lab/arm")).recordings) == 3


def test_a_rate_limit_is_waited_out(hub):
    write_set(hub.root / "lab/arm")
    hub.busy, hub.busy_headers = [429], {"RateLimit": '"api";r=0;t=280'}
    assert len(plan(Path("lab/arm")).recordings) == 3
    assert hub.pauses == [281]


@pytest.mark.parametrize("verb", ["refs", "revision"])
def test_a_hub_that_never_answers_is_given_up(hub, monkeypatch, verb):
    write_set(hub.root / "lab/arm")
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.05)
    hub.stalled = verb
    with pytest.raises(UserError, match="timed out"):
        plan(Path("lab/arm"))


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_offline_the_cache_gives_the_same_plan_or_names_what_it_lacks(hub, monkeypatch, version):
    root = write_set(hub.root / "lab/arm", version, cameras=(TOP, WRIST), per_file={TOP: 1})
    max(path for path in root.rglob("*.mp4") if TOP in path.parts).unlink()
    online = plan(Path("lab/arm"))
    hub.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    offline = plan(Path("lab/arm"))
    assert (offline.options, list(offline.skipped)) == (online.options, ["arm/episode_000002"])
    assert [one.stamp for one in offline.recordings] == [one.stamp for one in online.recordings]
    with pytest.raises(UserError, match=r"cache lacks .*wrist.*HF_HUB_OFFLINE"):
        plan(Path("lab/arm"), camera=["wrist"])
    assert not hub.requests


def test_a_table_that_no_episode_lists_is_fetched_for_its_rows(hub):
    root = write_set(hub.root / "lab/arm", "v3.0")
    change_rows(
        next(root.glob("meta/episodes/*/*")), lambda rows: [row | {"data/file_index": 7} for row in rows]
    )
    assert list(read_plan(plan(Path("lab/arm")))[0]) == [0, 1, 2]


def test_a_failed_download_stops_the_command_and_a_repeat_goes_on(hub):
    write_set(hub.root / "lab/arm")
    hub.failing = ["episode_000002.mp4"]
    with pytest.raises(UserError, match="could not be downloaded from the Hub"):
        plan(Path("lab/arm"))
    hub.failing, hub.requests = [], []
    assert len(plan(Path("lab/arm")).recordings) == 3
    assert videos_asked_for(hub) == [f"{TOP}/episode_000002.mp4"]


@pytest.mark.parametrize(
    ("source", "offline", "message"),
    [
        ("data/robts", False, "There is no folder data/robts, and the Hub has no data set of that name."),
        ("data/robts", True, "There is no folder data/robts, and it could not be downloaded from the Hub"),
        ("lab/gated", False, "lab/gated is gated. Accept its terms"),
        ("lab/words", False, "lab/words on the Hub is no LeRobot data set"),
    ],
)
def test_an_id_that_cannot_be_had_ends_in_one_message(cplvid, hub, monkeypatch, source, offline, message):
    (hub.root / "lab/words").mkdir(parents=True)
    (hub.root / "lab/words/words.txt").write_text("text")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
    status, _, errors = cplvid("prepare", "lerobot", "--source", source)
    assert (status, len(errors.splitlines())) == (1, 1)
    assert message in errors
