"""`prepare cifar10`."""

import hashlib
import pickle
import shutil
import tarfile

import numpy as np
import pytest
from builders import written
from PIL import Image
from supervised_builders import CLASSES, class_folders, pictures

from cplvid.core.errors import UserError
from cplvid.data.manifest import read_manifest
from cplvid.experiment import load_recipe
from cplvid.ingest.downloads.cache import cache_folder
from cplvid.ingest.sources.cifar10 import ARCHIVE, BATCHES, MD5, META, unpacked
from cplvid.ingest.sources.dispatch import plan_for
from cplvid.supervised.problems import open_problem


def prepared(source, out, tasks=None):
    return read_manifest(written(plan_for("cifar10", source, tasks), out))


def packed(folder, archive):
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(folder, folder.name)
    return archive


@pytest.fixture
def batches(tmp_path, monkeypatch):
    """The official layout, holding what `class_folders` does, with checksums to match."""
    (folder := tmp_path / "official" / BATCHES).mkdir(parents=True)

    def write(name, content):
        (folder / name).write_bytes(stored := pickle.dumps(content))
        monkeypatch.setitem(MD5, name, hashlib.md5(stored).hexdigest())

    for side, names in {"train": [f"data_batch_{n}" for n in range(1, 6)], "test": ["test_batch"]}.items():
        images = np.stack([pictures(name, side) for name in CLASSES], axis=1)
        labels = np.tile(range(10), len(images))
        rows = images.transpose(0, 1, 4, 2, 3).reshape(len(labels), -1)
        for name, part in zip(names, np.array_split(range(len(rows)), len(names)), strict=True):
            write(name, {"data": rows[part], "labels": labels[part].tolist()})
    write(META, {"label_names": CLASSES})
    return folder


def test_every_form_of_the_same_images_gives_the_same_shards(tmp_path, batches):
    folders = class_folders(tmp_path / "my images #1")
    (folders / "train" / "cat" / ".DS_Store").write_text("stray")
    (folders / "train" / "cat" / "._00.png").write_text("stray")
    (folders / "test" / "dog").rename(folders / "test" / "Dog")
    (downloads := tmp_path / "downloads").mkdir()
    archive = packed(batches, downloads / ARCHIVE)
    (cached := cache_folder("cifar10")).mkdir()
    shutil.copy(archive, cached)
    sources = [
        folders,
        packed(folders, tmp_path / "folders.tgz"),
        batches,
        batches.parent,
        archive,
        downloads,
        None,
    ]
    first, *others = [prepared(source, tmp_path / f"out{place}") for place, source in enumerate(sources)]
    assert [task.name for task in first.tasks] == CLASSES and not first.skipped
    assert all(other == first for other in others)


@pytest.mark.parametrize("name", ["data_batch_5", "test_batch", META])
def test_nothing_is_unpickled_if_a_file_is_changed_or_missing(batches, monkeypatch, name):
    monkeypatch.setattr(pickle, "loads", lambda *_, **__: pytest.fail("unpickled"))
    for damage in (lambda path: path.write_bytes(b"changed"), lambda path: path.unlink()):
        damage(batches / name)
        with pytest.raises(UserError, match=f"missing or changed files, such as {name}"):
            plan_for("cifar10", batches)


def test_unusable_images_are_named_and_left_out(tmp_path):
    source = class_folders(tmp_path / "source")
    (source / "train/cat/cut.png").write_bytes((source / "train/cat/00.png").read_bytes()[:200])
    Image.new("RGB", (64, 32)).save(source / "test/dog/wide.jpg")
    manifest = prepared(source, tmp_path / "out")
    assert {one.source for one in manifest.skipped} == {"train/cat/cut.png", "test/dog/wide.jpg"}
    assert manifest.fingerprint == prepared(class_folders(tmp_path / "clean"), tmp_path / "other").fingerprint


def test_a_member_cannot_leave_the_folder_that_it_is_unpacked_to(tmp_path):
    (scratch := tmp_path / "a" / "scratch").mkdir(parents=True)
    with tarfile.open(archive := tmp_path / "odd.tar", "w") as tar:
        for name in ("../up", str(tmp_path / "absolute"), "in/../../out"):
            tar.addfile(tarfile.TarInfo(name))
    unpacked(archive, scratch)
    outside = [path for path in tmp_path.rglob("*") if path.is_file() and scratch not in path.parents]
    assert outside == [archive]


def test_bad_sources_are_explained(tmp_path):
    archive = packed(class_folders(tmp_path / "source"), tmp_path / "cut.tar.gz")
    archive.write_bytes(archive.read_bytes()[:50_000])
    for source, tasks, message in [
        (archive, None, "no whole tar archive"),
        (tmp_path / "absent", None, "There is no"),
        (tmp_path / "source" / "train", None, "no test image of airplane"),
        (tmp_path / "source", ["cat", "dog", "frog"], "even number"),
    ]:
        with pytest.raises(UserError, match=message):
            plan_for("cifar10", source, tasks)


@pytest.mark.parametrize(("split", "trained", "scored"), [("test", 40, 12), ("val", 36, 4)])
def test_two_classes_make_a_task_whose_scored_images_are_not_trained_on(tmp_path, split, trained, scored):
    prepared(class_folders(tmp_path / "source"), tmp_path / "out", ["dog", "cat", "ship", "bird"])
    settings = load_recipe("split_cifar10", {"split": split}).settings
    problem = open_problem("cifar10", tmp_path / "out", settings, seed=0)
    assert problem.tasks == ["dog+cat", "ship+bird"]
    training, held_out = (
        {
            image.movedim(0, -1).numpy().tobytes(): int(label)
            for image, label in zip(one.inputs, one.targets, strict=True)
        }
        for one in (problem.training[1], problem.scored[1])
    )
    assert (len(training), len(held_out)) == (trained, scored) and not training.keys() & held_out.keys()
    assert [training[pictures(name, "train")[0].tobytes()] for name in ("ship", "bird")] == [0, 1]


@pytest.mark.slow
def test_the_real_sample(samples, tmp_path):
    manifest = prepared(samples / "cifar10-sample.tar.gz", tmp_path)
    counts = {tuple(shards[0].samples for shards in task.shards.values()) for task in manifest.tasks}
    assert counts == {(500, 100)} and manifest.frame_shape == (32, 32, 3)
