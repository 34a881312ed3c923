"""Actions in several columns, and which data sets are of one robot."""

import numpy as np
import pytest
from lerobot_sets import TOP, change_info, change_rows, random_actions, read_plan, write_set

from cplvid.core.errors import UserError
from cplvid.data.manifest import Framing
from cplvid.ingest.sources.lerobot.one_episode import RobotEpisode
from cplvid.ingest.sources.lerobot.source import plan

ROWS = random_actions(0, 12, 3)[:-1]


def in_parts(root, arm, grip, others=()):
    def parted(row):
        return {arm: row["action"][:2], grip: row["action"][2]} | dict.fromkeys(others, 7.0)

    write_set(root, lengths=[12], width=3)
    change_rows(next(root.glob("data/*/*")), lambda rows: [*map(parted, rows)])
    numeric = {key: {"dtype": "float32"} for key in (arm, grip, *others)}
    change_info(root, features={TOP: {"dtype": "video"}, **numeric})
    return root


@pytest.mark.parametrize(
    "names", [("actions.joint.position", "actions.effector.position"), ("action.b", "action.a")]
)
def test_the_parts_of_an_action_are_joined_in_their_listed_order(tmp_path, names):
    in_parts(tmp_path, *names, ["observation.state", "action.timestamp", "action.mask", "action_is_pad"])
    np.testing.assert_array_equal(read_plan(plan(tmp_path))[0][0][0].actions, ROWS)
    np.testing.assert_array_equal(RobotEpisode(tmp_path, 0, None).actions(), ROWS)


def test_chosen_columns_are_recorded_and_each_set_takes_those_that_it_has(tmp_path):
    in_parts(tmp_path / "a", "arm", "grip")
    write_set(tmp_path / "b", lengths=[12], width=3)
    made = plan(tmp_path, action_columns=["grip", "arm", "action"])
    [first], [second] = (list(one.read()) for one in made.recordings)
    np.testing.assert_array_equal([first.actions, second.actions], [ROWS[:, [2, 0, 1]], ROWS])
    columns = Framing.of("lerobot", 64, made.options).action_columns
    np.testing.assert_array_equal(RobotEpisode(tmp_path / "a", 0, None, columns).actions(), first.actions)
    for asked, message in [
        (None, "a has no column"),
        (["arm"], "b has no"),
        (["arm", "action", "gip"], "gip"),
    ]:
        with pytest.raises(UserError, match=message):
            plan(tmp_path, action_columns=asked)


def test_sets_are_of_one_robot_if_their_type_and_their_actions_agree(tmp_path):
    sets = {
        "a": ("so101", 2, ["x", "y"]),
        "b": ("so101", 2, ["x", "y"]),
        "c": ("so101", 2, ["y", "x"]),
        "d": ("so101", 3, ["x", "y"]),
        "e": ("koch", 2, ["x", "y"]),
        "f": (None, 2, None),
        "g": (None, 2, None),
    }
    for name, (robot, width, names) in sets.items():
        features = {TOP: {"dtype": "image"}, "action": {"names": names}}
        write_set(tmp_path / name, lengths=[12, 12], width=width, images=True, tasks=["lift", "drop"])
        change_info(tmp_path / name, robot_type=robot, features=features)
    robots = plan(tmp_path).robots
    assert robots["a"] == robots["b"] and len({*robots.values()}) == len(sets) - 1
    assert plan(tmp_path / "f").robots == {"lift": robots["f"], "drop": robots["f"]}
