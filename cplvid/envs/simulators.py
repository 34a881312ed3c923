"""Loading MuJoCo's suites safely, and taking pictures of their physics."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image

from cplvid.config.control import EnvironmentSettings
from cplvid.core.errors import UserError
from cplvid.envs.base import Frame

SMOOTH_SIZE = 64
ROUND_SLICES, ROUND_STACKS = 10, 6  # of a capsule or a sphere; MuJoCo's are 28 and 16
FINE_MESH, MESH_CELL = 1000, 0.025  # triangles, and metres: about a pixel of Meta-World's arm at 64x64
NO_RENDERER = (
    "MuJoCo cannot render here. On Debian or Ubuntu, install libegl1, libegl-mesa0 and libgl1-mesa-dri; "
    "or set MUJOCO_GL to a back end that this machine has (egl, osmesa or glfw)."
)


def installed() -> bool:
    return all(map(find_spec, ("mujoco", "dm_control", "metaworld")))


def set_up_mujoco() -> None:
    if sys.platform == "linux":
        os.environ.setdefault("MUJOCO_GL", "egl")
    # An optimiser imports Triton on first use, which crashes if Mesa's LLVM has been loaded before it.
    import_module("torch._dynamo")


def load(module: str) -> ModuleType:
    """Import a part of MuJoCo, dm_control or Meta-World. Nothing else here may import them."""
    if not installed():
        raise UserError(
            "This needs the simulators. In a clone of cplvid, on Python 3.11 or 3.12, "
            'run `pip install ".[control]"`. The pushers stream needs none.'
        )
    set_up_mujoco()
    try:
        import_module("dm_control.mujoco")
    except (AttributeError, ImportError, OSError, RuntimeError) as error:
        raise UserError(f"{NO_RENDERER} ({error})") from error
    return import_module(module)


def coarsen(model: Any) -> None:
    """Merge each mesh's neighbouring corners, and drop the triangles that collapse.

    Contacts use the corners and their hull, which stay as they are, so only the pictures change.
    """
    model.vis.quality.numslices, model.vis.quality.numstacks = ROUND_SLICES, ROUND_STACKS
    for mesh in np.flatnonzero(model.mesh_facenum > FINE_MESH):
        corners = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        _, first, cell = np.unique(corners // MESH_CELL, axis=0, return_index=True, return_inverse=True)
        start, count = model.mesh_faceadr[mesh], model.mesh_facenum[mesh]
        faces = model.mesh_face[start : start + count]
        faces[:] = first[cell.ravel()][faces]
        kept = np.flatnonzero((faces != np.roll(faces, 1, axis=1)).all(1))
        for table in (model.mesh_face, model.mesh_facenormal, model.mesh_facetexcoord):
            table[start : start + len(kept)] = table[start + kept]
        model.mesh_facenum[mesh] = len(kept)


class Camera:
    """It owns the physics' graphics context. Make it before anything else is rendered from that physics."""

    def __init__(self, physics: Any, name: int | str, size: int, settings: EnvironmentSettings) -> None:
        self.physics, effects = physics, settings.effects
        if settings.coarse_shapes:
            coarsen(physics.model)
        if not effects:
            physics.model.vis.quality.offsamples = 0
            physics.model.vis.quality.shadowsize = 0
        self.flags = {"shadow": effects, "reflection": effects}
        # With no multisampling a limb of a small frame flickers, so that is drawn larger and averaged.
        self.zoom = 1 if effects else max(1, SMOOTH_SIZE // size)
        mujoco = load("dm_control.mujoco")
        try:
            self.camera = mujoco.Camera(physics, size * self.zoom, size * self.zoom, name)
        except Exception as error:  # each back end fails in a way of its own, when the context is made
            raise UserError(f"{NO_RENDERER} ({error})") from error

    def picture(self) -> Frame:
        large = self.camera.render(render_flag_overrides=self.flags)
        return np.array(Image.fromarray(large).reduce(self.zoom))

    def close(self) -> None:
        self.physics.free()
