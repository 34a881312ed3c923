"""Tiny LeRobot data sets whose frames say which episode, frame and camera they are."""

import io
import json
from collections import defaultdict
from fractions import Fraction

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from cplvid.core.errors import UnusableFile

TOP, WRIST = "observation.images.top", "observation.images.wrist"
TEMPLATES = {
    "v2": (
        "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    ),
    "v3": (
        "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    ),
}
FLOOR, STEP, BASE = 20, 6, 32  # a digit d of base 32 is the grey level 20 + 6 d


def painted(episode, frame, camera):
    """Four upright bands, of which the middle two are the frame's number. Shape (32, 64, 3)."""
    levels = FLOOR + STEP * np.array([episode % BASE, frame // BASE % BASE, frame % BASE, camera], np.uint8)
    return np.broadcast_to(levels.repeat(16)[:, None], (32, 64, 3)).copy()


def marks_of(frames):
    """Return the (episode, frame, camera) of each frame of (T, size, size, C)."""
    size = frames.shape[2]
    digits = np.round((frames[:, :, size // 8 :: size // 4].mean((1, 3)) - FLOOR) / STEP).astype(int).tolist()
    return [(episode, BASE * high + low, camera) for episode, high, low, camera in digits]


def random_actions(episode, length, width=2):
    return np.random.default_rng(episode).normal(size=(length, width)).astype(np.float32)


def write_set(
    root,
    version="v2.1",
    lengths=(12, 12, 12),
    *,
    fps=5,
    cameras=(TOP,),
    images=False,
    width=2,
    actions=None,
    action_column="action",
    tasks=None,
    paint=painted,
    chunks_size=1000,
    templates=None,
    per_file=None,
    key_every=2,
):
    """Write a data set with an episode of each length, and return its folder.

    `actions(episode, length)` gives an episode's rows, and `paint(episode, frame, camera)` a picture.
    `tasks` has for each episode a text, or a text for each frame. In version 3, `per_file` says how many
    episodes share a file of "meta", of "data" and of each camera; by default, all do.
    """
    shared, (data_path, video_path) = version.startswith("v3"), templates or TEMPLATES[version[:2]]
    spoken = [
        [task] * length if isinstance(task, str) else task
        for task, length in zip(tasks or ["Push the block."] * len(lengths), lengths, strict=True)
    ]
    texts = list(dict.fromkeys(text for episode in spoken for text in episode))
    tables, videos, listings = defaultdict(list), defaultdict(list), defaultdict(list)

    def fields(kind, episode):
        if not shared:
            chunk = episode // chunks_size
            return {"episode_index": episode, "episode_chunk": chunk, "chunk_index": chunk}
        chunk, file = divmod(episode // (per_file or {}).get(kind, len(lengths)), chunks_size)
        return {"chunk_index": chunk, "file_index": file}

    for episode, length in enumerate(lengths):
        rows = actions(episode, length) if actions else random_actions(episode, length, width)
        columns = {
            action_column: pa.array(list(rows)),
            "timestamp": np.arange(length, dtype=np.float32) / fps,
            "frame_index": np.arange(length),
            "episode_index": np.full(length, episode),
            "task_index": [texts.index(text) for text in spoken[episode]],
        }
        listed = {"episode_index": episode, "tasks": list(dict.fromkeys(spoken[episode])), "length": length}
        located = {f"data/{key}": value for key, value in fields("data", episode).items()}
        for number, camera in enumerate(cameras):
            frames = [paint(episode, frame, number) for frame in range(length)]
            if images:
                columns[camera] = [{"bytes": png(frame), "path": "frame.png"} for frame in frames]
                continue
            video = videos[video_path.format(video_key=camera, **fields(camera, episode))]
            times = {"from_timestamp": len(video) / fps, "to_timestamp": (len(video) + length) / fps}
            located |= {
                f"videos/{camera}/{key}": one for key, one in (fields(camera, episode) | times).items()
            }
            video += frames
        tables[data_path.format(**fields("data", episode))].append(pa.table(columns))
        if shared:
            file = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
            listings[file.format(**fields("meta", episode))].append(listed | located | {"stats/x/min": [0.0]})
        else:
            listings["meta/episodes.jsonl"].append(listed)

    indexed = [{"task_index": index, "task": text} for index, text in enumerate(texts)]
    listings["meta/tasks.parquet" if shared else "meta/tasks.jsonl"] = indexed
    for file, records in listings.items():
        write_records(root / file, records)
    for file, parts in tables.items():
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.concat_tables(parts), root / file, row_group_size=50)
    for file, frames in videos.items():
        write_mp4(root / file, frames, fps, key_every)
    features = {camera: {"dtype": "image" if images else "video"} for camera in cameras}
    features[action_column] = {"dtype": "float32", "shape": list(rows.shape[1:] or [1])}
    info = {"codebase_version": version, "fps": fps, "chunks_size": chunks_size, "features": features}
    paths = {"data_path": data_path, "video_path": None if images else video_path}
    (root / "meta" / "info.json").write_text(json.dumps(info | paths))
    return root


def png(frame):
    Image.fromarray(frame).save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()


def write_records(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    else:
        path.write_text("".join(json.dumps(record) + "\n" for record in records))


def write_mp4(path, frames, fps, key_every=2, times=None, x264=""):
    """`times` counts in 1 / fps."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rate = Fraction(fps).limit_denominator(1001)
    options = {"qp": "2", "x264-params": f"keyint={key_every}:scenecut=0:threads=1{x264}"}
    with av.open(str(path), "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("h264", rate, options)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for time, pixels in zip(times or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts, frame.time_base = time, 1 / rate
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def change_info(root, **changes):
    path = root / "meta" / "info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def change_rows(path, change):
    """Rewrite a parquet file. `change` takes its rows as a list of dictionaries, and returns the new ones."""
    pq.write_table(
        pa.Table.from_pylist(change(pq.ParquetFile(path).read().to_pylist())), path, row_group_size=50
    )


def write_states(root, width=3):
    """Give each row a state: its episode, its frame, and then sevens."""

    def with_state(row):
        return row | {"observation.state": [row["episode_index"], row["frame_index"], *[7.0] * (width - 2)]}

    for path in root.glob("data/*/*.parquet"):
        change_rows(path, lambda rows: [*map(with_state, rows)])
    features = json.loads((root / "meta" / "info.json").read_text())["features"]
    change_info(root, features=features | {"observation.state": {"dtype": "float32"}})
    return root


def episode_file(root, episode, suffix):
    """Return the table or the one video of an episode of version 2."""
    [path] = root.rglob(f"episode_{episode:06d}.{suffix}")
    return path


def read_plan(plan):
    """Return the sequences of each usable episode, and why each other is skipped, both by index."""
    usable, skipped = {}, {int(name[-6:]): reason for name, reason in plan.skipped.items()}
    for recording in plan.recordings:
        try:
            usable[int(recording.source[-6:])] = list(recording.read())
        except UnusableFile as problem:
            skipped[int(recording.source[-6:])] = str(problem)
    return usable, skipped
