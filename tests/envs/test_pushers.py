import hashlib
from collections import Counter
from itertools import combinations

import numpy as np
import pytest

from cplvid.core.errors import UserError
from cplvid.envs.pushers_world import HAND_RADIUS, LABS, PUCK_RADIUS, VERSION, Pushers, lab_named
from cplvid.ingest.cards import read_card
from cplvid.ingest.sources.pushers import plan, record_episode


def test_the_stream_is_frozen():
    """A change to these bytes needs a new VERSION, as earlier results would no longer compare."""
    recordings, digest = plan().recordings, hashlib.sha256()
    for recording in recordings[::61]:
        [sequence] = recording.read()
        digest.update(sequence.frames.tobytes() + sequence.actions.tobytes())
    assert read_card("pushers").tasks == dict.fromkeys(LABS, 12)
    assert (VERSION, len(recordings), digest.hexdigest()[:16]) == (1, 768, "ba35d6cfdf4b20a2")


def test_a_seeded_reset_ignores_the_global_generator_and_the_past():
    world = Pushers(LABS["ice"], seed=3)
    before = world.render()
    for _ in range(20):
        world.step([1, 1])
    np.random.seed(99)
    world.reset(3)
    assert np.array_equal(world.render(), before)
    assert not world.puck_speeds.any()
    world.reset(4)
    assert not np.array_equal(world.render(), before)


@pytest.mark.parametrize(("one", "other"), list(combinations(LABS, 2)))
def test_labs_differ_in_looks_and_in_what_an_action_does(one, other):
    worlds = [Pushers(LABS[lab], seed=0) for lab in (one, other)]
    assert np.abs(worlds[0].render().astype(int) - worlds[1].render()).mean() > 25
    start = worlds[0].hand.copy()
    for world in worlds:
        world.step([1, 0.5])
    assert np.dot(worlds[0].hand - start, worlds[1].hand - start) < 1e-9


@pytest.mark.parametrize(("lab", "towards_puck", "glides"), [("oak", [1, 0], False), ("ice", [0, -1], True)])
def test_the_hand_pushes_a_puck_which_glides_only_on_ice(lab, towards_puck, glides):
    world = Pushers(LABS[lab])
    world.hand, world.pucks = np.array([0.2, 0.5]), np.array([[0.4, 0.5], [0.5, 0.1]])
    world.step(towards_puck)
    pushed_to = world.pucks[0, 0]
    assert pushed_to >= world.hand[0] + HAND_RADIUS + PUCK_RADIUS - 1e-9 > 0.4
    world.step([0, 0])
    assert (world.pucks[0, 0] > pushed_to + 0.01) == glides
    assert world.pucks[1].tolist() == [0.5, 0.1]


def test_action_t_leads_from_frame_t_to_the_next():
    [sequence] = record_episode("oak", "train", 0)
    hand = (sequence.frames == LABS["oak"].hand).all(-1)
    centres = np.array([np.argwhere(frame).mean(0)[::-1] for frame in hand]) / 64
    free = ((centres[1:] > 0.15) & (centres[1:] < 0.85)).all(1)
    assert free.sum() > 10
    np.testing.assert_allclose(np.diff(centres, axis=0)[free], 0.055 * sequence.actions[free], atol=0.008)


def test_no_test_episode_is_a_training_episode():
    assert not np.array_equal(*(record_episode("oak", side, 0)[0].frames[0] for side in ("train", "test")))


def test_worn_labs_of_a_family_look_alike_and_move_differently():
    worlds = [Pushers(lab_named(name)) for name in ("worn01", "worn20", "worn21")]
    first, last, other = (world.render() for world in worlds)
    assert np.array_equal(first, last) and not np.array_equal(first, other)
    for world in worlds:
        world.step([1, 0.5])
    assert np.abs(worlds[0].hand - worlds[1].hand).max() > 0.005


@pytest.mark.parametrize(
    ("name", "labs", "digest"),
    [("few_shot", 20, "4a643bb2"), ("worn", 20, "835dda1a"), ("other_labs", 6, "ea731b4c")],
)
def test_a_few_shot_lab_trains_on_four_frozen_episodes_and_is_scored_on_24(name, labs, digest):
    made = plan(name=name)
    own = [(one.side, *one.read()) for one in made.recordings if one.task == made.recordings[-1].task]
    counts = Counter("val" if sequence.validation else side for side, sequence in own)
    assert (len(read_card(name).tasks), counts["train"], counts["val"] or counts["test"]) == (labs, 4, 24)
    assert hashlib.sha256(own[0][1].frames.tobytes()).hexdigest()[:8] == digest


def test_any_labs_can_be_prepared_but_none_twice():
    assert {one.task for one in plan(["lab77", "worn77"], name="few_shot").recordings} == {"lab77", "worn77"}
    for names, cause in ((["lab7", "lab07"], "two ways"), (["garage"], "no lab")):
        with pytest.raises(UserError, match=cause):
            plan(names, name="few_shot")
