"""A server on loopback that keeps models as the Hub does. Any token may write, and read private ones."""

import base64
import hashlib
import json
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlsplit

import file_host
from huggingface_hub import constants


class Handler(file_host.Handler):
    def do_GET(self):
        self.server.requests.append(path := urlsplit(self.path).path)
        owner, name, *rest = path.removeprefix("/api/models").strip("/").split("/")
        repo = self.server.repos.get(f"{owner}/{name}")
        if not repo or (repo["private"] and "Authorization" not in self.headers):
            return self.lacks("RepoNotFound")
        if not rest:
            return self.reply({"id": f"{owner}/{name}", "private": repo["private"]})
        _, revision, file = rest
        commit = [*repo["commits"]][-1] if revision == "main" else revision
        if commit not in repo["commits"]:
            return self.lacks("RevisionNotFound")
        if (content := repo["commits"][commit].get(file)) is None:
            return self.lacks("EntryNotFound")
        headers = {"ETag": f'"{hashlib.sha1(content).hexdigest()}"', "X-Repo-Commit": commit}
        body = content if self.command == "GET" else b""
        return self.answer(200, body, headers | {"Content-Length": len(content)})

    do_HEAD = do_GET

    def do_POST(self):
        self.server.requests.append(path := urlsplit(self.path).path)
        sent = [
            json.loads(line) for line in self.rfile.read(int(self.headers["Content-Length"])).splitlines()
        ]
        if "Authorization" not in self.headers:
            return self.answer(401)
        if path == "/api/validate-yaml":
            return self.reply({})
        if path == "/api/repos/create":
            return self.create(**sent[0])
        name, verb, _ = path.removeprefix("/api/models/").rsplit("/", 2)
        if verb == "preupload":
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            return self.reply({"files": [{"path": file["path"]} | mode for file in sent[0]["files"]]})
        files = [line["value"] for line in sent if line["key"] == "file"]
        commit = hashlib.sha1(str(files).encode()).hexdigest()
        contents = {file["path"]: base64.b64decode(file["content"]) for file in files}
        self.server.repos[name]["commits"][commit] = contents
        return self.reply({"commitOid": commit, "commitUrl": f"{constants.ENDPOINT}/{name}/commit/{commit}"})

    def create(self, organization, name, private=False, visibility="public", **_):
        """Versions of the library differ in how they ask for a private one."""
        exists = (repo := f"{organization}/{name}") in self.server.repos
        self.server.repos.setdefault(repo, {"private": private or visibility == "private", "commits": {}})
        self.reply({"url": f"{constants.ENDPOINT}/{repo}"}, 409 if exists else 200)

    def reply(self, body, status=200):
        self.answer(status, json.dumps(body).encode())

    def lacks(self, code):
        self.answer(404, headers={"X-Error-Code": code})


@contextmanager
def serving_models(monkeypatch, home):
    """Yield the server. The library reaches no other, and sees no token or cache of the user's."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.repos, server.requests = {}, []
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(home / "hub-cache"),
            "HF_TOKEN_PATH": str(home / "no-token"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
