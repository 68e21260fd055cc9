"""How transformers pads what it generates."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from detsdk._contracts.model import Model


class TransformersModel(Model):
    """The models of transformers. Everything else about them is PyTorch's."""

    def pad_token(self, model: Any, method: str, kwargs: Mapping[str, Any]) -> int | None:
        if method != "generate":
            return None
        configs = kwargs.get("generation_config"), getattr(model, "generation_config", None)
        for name in "pad_token_id", "eos_token_id":
            for found in kwargs.get(name), *(getattr(each, name, None) for each in configs):
                if found is not None:
                    return int(found[0] if isinstance(found, list) else found)
        return None
