"""Write trajectories as tensorflow-datasets' robonet does, and prepare that folder with no network."""

import io
import os
import sys
from pathlib import Path
from socket import AF_UNIX

import h5py
import numpy as np

from cplvid.cli import main
from cplvid.ingest.video.decoding import decode
from cplvid.ingest.video.orientation import upright


def refuse_connections(event, arguments):
    """The workers' fork server is reached through a Unix socket, which is no network."""
    if event == "socket.getaddrinfo" or (event == "socket.connect" and arguments[0].family != AF_UNIX):
        os._exit(99)


def write_tfds(trajectories, folder):
    os.environ["NO_GCE_CHECK"] = "true"
    import tensorflow_datasets as tfds

    folder.mkdir(parents=True)
    features = {
        "video": tfds.features.Video((None, 24, 32, 3), encoding_format="png"),
        "actions": tfds.features.Tensor(shape=(None, 5), dtype=np.float32),
        "states": tfds.features.Tensor(shape=(None, 5), dtype=np.float32),
        "filename": tfds.features.Text(),
    }
    identity = tfds.core.DatasetIdentity("robonet", tfds.core.Version("4.0.1"), str(folder), __name__)
    info = tfds.core.DatasetInfo(builder=identity, features=tfds.features.FeaturesDict(features))
    writer = tfds.core.SequentialWriter(info, max_examples_per_shard=6)
    writer.initialize_splits(["train"])
    for path in trajectories.iterdir():
        with h5py.File(path) as file:
            frames = decode(io.BytesIO(file["env/cam0_video/frames"][:].tobytes()))
            example = {
                "video": [upright(frame) for frame in frames],
                "actions": file["policy/actions"][:].astype(np.float32),
                "states": file["env/state"][:].astype(np.float32),
                "filename": path.name,
            }
        writer.add_examples({"train": [example]})
    writer.close_all()


if __name__ == "__main__":
    sys.addaudithook(refuse_connections)
    trajectories, root, out = sys.argv[1:]
    write_tfds(Path(trajectories), Path(root, "robonet", "robonet_sample_64", "4.0.1"))
    sys.argv[1:] = ["prepare", "robonet", "--from-tfds", root, "--out", out, "--workers", "1"]
    main()
