"""The action-flow model, which has no recurrence and no latent variable.

The scene is read once. The actions up to each frame weigh a few flow fields, some learned from the scene and
six affine ones for a camera that moves. Their sum warps the last true frame, and a gate lets in paint where
the warp cannot show what comes.
"""

from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.data.clips import ClipShape
from cplvid.forecasting.models.action_flow.direct import DirectForecaster, Scene
from cplvid.forecasting.models.action_flow.renderer import Renderer
from cplvid.forecasting.models.action_flow.settings import ActionFlowSettings


class ActionFlow(DirectForecaster):
    pure, sections = True, (ActionFlowSettings,)

    def __init__(self, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(shape, own := ActionFlowSettings.of(settings))
        self.render = Renderer(shape, own)

    def draw(self, scene: Scene, features: Tensor) -> Tensor:
        codes, weights = self.motion(features, scene.summary, scene.task)
        return self.render(scene.frame, scene.maps, codes, weights, scene.task)


class ActionFlowByTask(ActionFlow):
    """Each task has its own layers at the two ends, and shares the convolutions between them."""

    uses_task = pure = True
