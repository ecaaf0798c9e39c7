"""A model that is told what to wish for. The decoder, the cache and the guards still run."""

from dataclasses import replace

import torch

from ucr.engine.scheduler import Engine


def steer(monkeypatch, hook):
    """Add this to every request's `logits_hook`, whichever client makes the request."""
    add = Engine.add

    def hooked(engine, request):
        first = request.logits_hook or (lambda _, logits: logits)
        return add(engine, replace(request, logits_hook=lambda branch, x: hook(branch, first(branch, x))))

    monkeypatch.setattr(Engine, "add", hooked)


def preferring(token, logits):
    return logits.index_fill(0, torch.tensor([token]), torch.inf)


def dictate(monkeypatch, model, *texts):
    """Each new branch wishes for the next text, and then for the end. Its second choice is always `?`."""
    scripts, wishes = iter(texts), {}

    def wished(branch, logits):
        if branch not in wishes:
            wishes[branch] = iter(model.tokenize(next(scripts)))
        logits = torch.zeros_like(logits)
        logits[model.tokenize("?")[0]] = 1
        logits[next(wishes[branch], model.config.eos_token)] = 2
        return logits

    steer(monkeypatch, wished)


def changed(model, decoder=None, **fields):
    config = model.config
    model.reconfigure(replace(config, decoder=replace(config.decoder, **decoder or {}), **fields))
    return model
