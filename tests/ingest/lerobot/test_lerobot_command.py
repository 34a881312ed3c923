"""`cplvid prepare lerobot`, as far as the shards."""

import shlex
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from lerobot_sets import TOP, episode_file, marks_of, random_actions, write_set

from cplvid.core.errors import UnusableFile
from cplvid.data.manifest import Framing, read_manifest
from cplvid.data.shards import index_shard
from cplvid.ingest.sources.lerobot.source import plan


@pytest.fixture
def robots(tmp_path):
    write_set(tmp_path / "robots" / "arm", "v3.0", (24, 26, 24), fps=10, width=3)
    write_set(tmp_path / "robots" / "hand", images=True, cameras=["image"])
    return tmp_path / "robots"


@pytest.mark.parametrize(
    "decoded", ["here", pytest.param("in workers", marks=[pytest.mark.slow, pytest.mark.workers])]
)
def test_two_robots_become_shards_of_their_own_frames_and_actions(cplvid, robots, decoded):
    status, printed, errors = cplvid("prepare", "lerobot", "--source", "robots", "--workers", 1)
    assert (status, errors) == (0, "")
    manifest = read_manifest(out := Path("data/lerobot"))
    assert manifest.options == Framing(size=64, fps=5).model_dump() | {
        "clip_length": 12,
        "actions": True,
        "cameras": {"arm": TOP, "hand": "image"},
    }
    [arm], [hand] = (index_shard(out / task / "test/shard-00000.tar") for task in ("arm", "hand"))
    assert (arm.source, arm.actions.shape) == ("arm/episode_000001", (12, 3))
    assert marks_of(arm.frames.rows(0, 13)) == [(1, frame, 0) for frame in range(0, 26, 2)]
    np.testing.assert_array_equal(hand.actions.rows(0, 11), random_actions(1, 12)[:-1])
    runs = f"runs/lerobot-{manifest.fingerprint[:6]}"
    assert printed.splitlines()[-1] == f"  cplvid run lerobot --data data/lerobot --out {runs}"


def test_the_printed_command_follows_the_options_and_leaves_out_a_task_that_cannot_train(cplvid, robots):
    for episode in (0, 2):
        episode_file(robots / "hand", episode, "parquet").unlink()
    options = ["--frame-size=16", "--grey", "--clip-length=10", "--no-actions", "--camera=top"]
    status, printed, errors = cplvid("prepare", "lerobot", robots, *options)
    assert (status, errors.count("Skipped hand/episode_")) == (0, 2)
    keys = shlex.split(printed.splitlines()[-1])[8::2]
    assert keys == ["actions=false", "context=2", "horizon=8", 'tasks=["arm"]']
    manifest = read_manifest(Path("data/lerobot"))
    assert (manifest.frame_shape, manifest.action_size, manifest.tasks[0].test_stride) == ((16, 16, 1), 0, 10)
    assert "holds other data" in cplvid("prepare", "lerobot", robots)[2]
    assert (
        "hand/episode_000000 is unusable"
        in cplvid("prepare", "lerobot", robots, "--overwrite", "--strict")[2]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("lerobot", "needs --source"),
        ("lerobot --source robts", "There is no folder robts, and it is no Hub id"),
        ("lerobot --source robots/arm/no/such", "There is no folder robots/arm/no/such"),
        ("lerobot --source ,", "There is no folder ,"),
        ("lerobot --source robots/arm/videos", "There is no LeRobot data set in robots/arm/videos"),
        ("lerobot --source robots/arm/meta/info.json", "is a file"),
        ("lerobot --source robots --stretch", "Only folder takes --stretch"),
        ("lerobot --source robots --camera side", "arm has no camera 'side'"),
        ("lerobot --source robots --fps 6", "--fps 6 is above the 5 of hand"),
        ("lerobot --source robots --episodes 3", "take --episodes"),
        ("folder --source robots --camera top", "Only lerobot takes --camera."),
        ("pushers --fps 5", "Only folder, lerobot take --fps"),
    ],
)
def test_a_mistake_ends_in_one_message(cplvid, robots, arguments, message):
    status, _, errors = cplvid("prepare", *arguments.split())
    assert (status, len(errors.splitlines())) == (1, 1)
    assert message in errors


@pytest.fixture
def real_robots(samples):
    if not (samples / "lerobot").is_dir():
        pytest.skip("CPLVID_SAMPLES has no lerobot/")
    return samples / "lerobot"


@pytest.mark.slow
def test_four_real_robots_are_read_with_their_quirks(real_robots):
    made = plan(real_robots)
    assert Counter((one.task, one.side) for one in made.recordings) == {
        **{("dobot-cr5", "train"): 65, ("dobot-cr5", "test"): 16},
        **{("lingzu", "train"): 34, ("lingzu", "test"): 9},
        **{("so101-cloth", "train"): 20, ("so101-cloth", "test"): 5},
        **{("unitree-g1", "train"): 75, ("unitree-g1", "test"): 18},
    }
    assert Counter(name.split("/")[0] for name in made.skipped) == {"lingzu": 7, "unitree-g1": 7}
    reads = {one.source: one.read for one in made.recordings}
    for source, frames, width in [
        ("dobot-cr5/episode_000001", 108, 7),
        ("lingzu/episode_000000", 72, 34),
        ("so101-cloth/episode_000001", 70, 12),
        ("unitree-g1/episode_000001", 66, 26),
    ]:
        [sequence] = reads[source]()
        assert (len(sequence.frames), sequence.joined.shape) == (frames, (frames - 1, 2 * width))
    with pytest.raises(UnusableFile, match="black"):
        list(reads["so101-cloth/episode_000000"]())


@pytest.mark.slow
def test_a_real_set_alone_is_named_after_its_language_task(real_robots):
    assert [task for root in sorted(real_robots.glob("*/")) for task in plan(root).tasks] == [
        "put-the-banana-on-the-plate",
        "lingzu-teleoperation",
        "bimanual-cloth-manipulation",
        "pick-up-the-yellow-bottle-on-the-table",
    ]
