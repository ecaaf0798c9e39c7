"""From a page to the features that the engine's prompts take."""

from PIL.Image import Image
from torch import Tensor

from ucr.engine.options import Decoding
from ucr.model.base import Model
from ucr.model.feature_cache import FeatureCache


class PageEncoder:
    def __init__(self, model: Model, decoding: Decoding) -> None:
        self._model, self._cache = model, None
        if decoding.feature_cache:
            self._cache = FeatureCache(model, decoding.feature_cache, int8=decoding.int8)

    def __call__(self, image: Image, pages_in_prompt: int) -> Tensor:
        """[image tokens, C]"""
        if self._cache is None:
            return self._model.encode([image], pages_in_prompt)
        path = self._cache.path(image, pages_in_prompt)
        if (features := self._cache.read(path)) is None:
            features = self._model.encode([image], pages_in_prompt)
            self._cache.write(path, features)
        return features
