"""Encodes a page into image features for the engine, through the feature cache if there is one."""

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
        """Return a page's features [image tokens, C], by default in the model's own image mode."""
        model = in_mode(self._model, mode)
        if self._folder is None:
            return model.encode([image], pages_in_prompt)
        cache = self._caches.setdefault(mode, FeatureCache(model, self._folder, int8=self._int8))
        path = cache.path(image, pages_in_prompt)
        if (features := cache.read(path)) is None:
            features = model.encode([image], pages_in_prompt)
            cache.write(path, features)
        return features
