"""A user's own split."""

import pytest

from cplvid.ingest.sources.folder.split import doubtful_tasks, nesting_tasks, split, task_among


def uses(*names):
    """Return each video's use, and the warnings."""
    found, warnings = split("walk", {name: name.split("/")[:-1] for name in names})
    return [*found.values()], " ".join(warnings)


@pytest.mark.parametrize("layout", ["walk/{}/a.mp4", "{}/walk/a.mp4", "walk/day 1/{}/a.mp4"])
@pytest.mark.parametrize(
    "folders",
    [
        ("training", "valid", "testing"),
        ("TRAIN_SET", "Validation", "test-videos"),
        ("Train1", "dev", "Test1"),
        ("01 trainData", "val_frames", "holdout"),
        ("videos_train", "devset", "Eval"),
        ("trainval", "validate", "held-out"),
    ],
)
def test_usual_names_decide_the_split(layout, folders):
    names = [layout.format(folder) for folder in folders]
    assert uses(*names) == (["train", "val", "test"], "")
    assert {task_among(name.split("/")[:-1]) for name in names} == {"walk"}


def test_a_task_may_have_such_a_word_in_its_name():
    tasks = ["test_tube", "train station", "valve", "contest", "devil", "evaluate posture"]
    assert [task_among([task, "day 1"]) for task in tasks] == tasks
    assert not [*doubtful_tasks("videos", tasks, unsplit=True)]
    assert uses("test_tube/a.mp4", "test_tube/test_1.mp4")[1] == ""


@pytest.mark.parametrize(
    ("names", "expected", "warning"),
    [
        (
            ["walk/train/a", "walk/eval/b", "walk/test/c"],
            ["train", "val", "test"],
            "for validation: walk/eval/b",
        ),
        (["walk/val/a", "walk/eval/b", "walk/test/c"], ["val", "test", "test"], "for testing: walk/eval/b"),
        (["training/walk/a", "training/walk/test/b"], ["train", "test"], "test and training disagree"),
        (["walk/test1/a", "walk/test2/b"], ["test", "test"], "nothing to train on"),
        (["walk/lab_train/a", "walk/lab_test/b"], None, "lab_train and lab_test may be meant"),
        (["walk/train_1.mp4", "walk/test_1.mp4"], None, "walk/test_1.mp4 may be meant"),
    ],
)
def test_what_is_ambiguous_is_warned_of(names, expected, warning):
    found, warnings = uses(*names)
    assert warning in warnings and expected in (None, found)


def test_a_training_video_that_goes_to_test_is_named():
    names = [f"walk/training/{letter}.mp4" for letter in "abc"]
    found, warnings = uses(*names)
    assert f"held out for testing: {names[found.index('test')]}." in warnings


@pytest.mark.parametrize("tasks", [["kth_train", "kth_test"], ["walk", "walk-test"], ["Test1", "Test2"]])
def test_tasks_that_look_like_sides_stay_tasks_with_a_warning(tasks):
    assert [task_among([task]) for task in tasks] == tasks
    [warning] = doubtful_tasks("videos", tasks, unsplit=True)
    assert tasks[1] in warning


def test_a_source_that_is_one_side_is_warned_of():
    assert "called training" in next(doubtful_tasks("training", ["walk"], unsplit=True))


@pytest.mark.parametrize(
    ("folders", "named"),
    [
        (["train/walk", "test/walk", "val_unseen/walk"], "val_unseen"),
        (["train/walk", "test_seen/walk/day 1"], "test_seen"),
        (["train/walk", "test/walk", "ood/walk"], "ood"),
        (["training_lr/walk", "testing_hr/walk"], "training_lr and testing_hr"),
        (["walk/day 1", "run/day 1", "test_tube/day 1", "walk/walk"], None),
    ],
)
def test_a_task_that_holds_tasks_is_warned_of(folders, named):
    warnings = [*nesting_tasks(one.split("/") for one in folders)]
    assert [f"a split: {named}." in warning for warning in warnings] == [True] * bool(named)
