"""A model that is told what to wish for. The decoder, the cache and the guards still run."""

from dataclasses import replace

import torch

from ucr.engine.generation import Generation
from ucr.engine.guard import PageGuard


def dictate(monkeypatch, model, *texts):
    """Each new branch wishes for the next text, and then for the end. Its second choice is always `?`."""
    scripts, new_guard, choose = iter(texts), Generation._guard, PageGuard.choose

    def scripted_guard(*arguments):
        guard = new_guard(*arguments)
        guard.wishes = iter(model.tokenize(next(scripts)))
        return guard

    def scripted_choice(guard, logits, best):
        logits = torch.zeros_like(logits)
        logits[model.tokenize("?")[0]] = 1
        logits[next(guard.wishes, model.config.eos_token)] = 2
        return choose(guard, logits)

    monkeypatch.setattr(Generation, "_guard", scripted_guard)
    monkeypatch.setattr(PageGuard, "choose", scripted_choice)


def changed(model, decoder=None, **fields):
    config = model.config
    model.reconfigure(replace(config, decoder=replace(config.decoder, **decoder or {}), **fields))
    return model
