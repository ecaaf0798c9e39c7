"""From a page to the features that the engine's prompts take."""

from PIL.Image import Image
from torch import Tensor

from ucr.engine.options import Decoding
from ucr.model.base import Model
from ucr.model.config import ImageMode
from ucr.model.feature_cache import FeatureCache
from ucr.model.modes import in_mode


class PageEncoder:
    def __init__(self, model: Model, decoding: Decoding) -> None:
        self._model, self._folder, self._int8 = model, decoding.feature_cache, decoding.int8
        self._caches: dict[ImageMode | None, FeatureCache] = {}

    def __call__(self, image: Image, pages_in_prompt: int, mode: ImageMode | None = None) -> Tensor:
        """[image tokens, C]. By default the mode is the model's own."""
        model = in_mode(self._model, mode)
        if self._folder is None:
            return model.encode([image], pages_in_prompt)
        cache = self._caches.setdefault(mode, FeatureCache(model, self._folder, int8=self._int8))
        path = cache.path(image, pages_in_prompt)
        if (features := cache.read(path)) is None:
            features = model.encode([image], pages_in_prompt)
            cache.write(path, features)
        return features
