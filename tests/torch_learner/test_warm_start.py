"""`model.start` reads what `save_pretrained` writes, whose names need not be the module's."""

import pytest
import torch
from torch import nn

from entire.config.loading import build_config
from entire.core.errors import InputError
from entire.torch.warm_start import warm_started

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.slow
TINY = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12}


def vit(kind="ViTForImageClassification", **changes):
    return getattr(transformers, kind)(transformers.ViTConfig(image_size=8, patch_size=4, **TINY | changes))


def experts():
    """Its file has a tensor for each expert, and the module one for all."""
    sizes = {"vocab_size": 9, "num_key_value_heads": 2, "num_local_experts": 2, "tie_word_embeddings": True}
    return transformers.MixtralForCausalLM(transformers.MixtralConfig(**TINY | sizes))


def started(model, path):
    return warm_started(model, build_config({"model": {"start": str(path)}}, path.parent))


@pytest.mark.parametrize("shard", ["1GB", "2KB"])
@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("make", [vit, experts])
def test_every_tensor_comes_back(tmp_path, make, wrapped, shard):
    saved, fresh = make(), make()
    saved.save_pretrained(tmp_path, max_shard_size=shard)
    draws = torch.get_rng_state()
    started(nn.ModuleDict({"inner": fresh}) if wrapped else fresh, tmp_path)
    torch.testing.assert_close(fresh.state_dict(), saved.state_dict(), rtol=0, atol=0)
    assert torch.equal(draws, torch.get_rng_state())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_hidden_layers": 3}, r"lacks the model's 'vit\.layers\.2"),
        ({"num_hidden_layers": 1}, r"layers\.1.*which the model lacks"),
        ({"num_labels": 5}, r"'classifier\.weight' has shape \(2, 8\)"),
    ],
)
def test_the_weights_of_another_model_are_refused(tmp_path, changes, message):
    vit().save_pretrained(tmp_path)
    with pytest.raises(InputError, match=message):
        started(vit(**changes), tmp_path)
