"""Whether a request and a tool mean the same action: create, read, update or delete.

Embeddings put `add_user` and `delete_user` side by side, since the topic outweighs the verb.
"""

from weakref import WeakKeyDictionary

import numpy as np

from toolindex.arrays import Floats
from toolindex.vectors import Embedder

_ACTIONS = (
    "create add save write store insert new",
    "get read list show find search view",
    "update edit change modify set rename",
    "delete remove erase clear cancel drop",
)
_TEMPERATURE = 0.06
_DELETE = 3
_UNASKED_DELETE = 0.6
_known_axes: WeakKeyDictionary[Embedder, Floats] = WeakKeyDictionary()


def action_agreement(model: Embedder, request: Floats, tools: Floats) -> Floats:
    """For each tool, how much likelier than chance it is that its action is the request's.

    People who want something deleted say so plainly. Otherwise a tool that deletes ranks lower.
    """
    axes = _axes(model)
    wanted, done = _chances(axes @ request), _chances(tools @ axes.T)
    unasked = (1 - wanted[_DELETE] ** 2) * done[:, _DELETE]
    return np.asarray(done @ wanted - 1 / len(_ACTIONS) - _UNASKED_DELETE * unasked)


def _axes(model: Embedder) -> Floats:
    """The direction in which each action differs from the others."""
    if model not in _known_axes:
        axes = np.array([np.mean(model.embed_queries(verbs.split()), 0) for verbs in _ACTIONS])
        axes -= axes.mean(axis=0)
        _known_axes[model] = axes / np.linalg.norm(axes, axis=1, keepdims=True)
    return _known_axes[model]


def _chances(similarity: Floats) -> Floats:
    odds = np.exp(similarity / _TEMPERATURE)
    return np.asarray(odds / odds.sum(axis=-1, keepdims=True))
