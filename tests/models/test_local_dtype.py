import pytest
from random_model import save_random_model

from pactgraph.models.local import LocalModel

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("stored", "native", "chosen", "held", "computed"),
    [
        ("bfloat16", True, {}, "bfloat16", "bfloat16"),
        ("bfloat16", False, {}, "bfloat16", "float32"),
        ("float32", True, {}, "float32", "float32"),
        ("bfloat16", True, {"dtype": "float32"}, "bfloat16", "float32"),
        ("float32", False, {"extra_body": {"dtype": "bfloat16"}}, "bfloat16", "bfloat16"),
        ("float32", True, {"dtype": "float16"}, "float16", "float16"),
    ],
)
def test_the_type_follows_the_cpu_unless_it_is_chosen(tmp_path, monkeypatch, stored, native, chosen, held, computed):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    folder = save_random_model(tmp_path, dtype=stored)
    model = LocalModel(model_name=folder, max_tokens=2, **chosen)
    weights = model._weights()
    tokens = weights.encode("Hello there")
    logits, cache = weights.forward(tokens, None)
    assert weights.network.lm_head.weight.dtype == getattr(torch, held)
    assert cache.layers[0].keys.dtype == getattr(torch, computed)
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    slack = 1e-5 if computed == "float32" else 0.05 * float(logits.abs().max())
    torch.testing.assert_close(logits, reference(torch.tensor([tokens])).logits[0, -1], atol=slack, rtol=1e-5)
    assert not torch.equal(logits, logits.bfloat16().float()), "rounded logits would often tie"
    assert model.invoke("Hi").usage_metadata["output_tokens"]


def test_each_type_has_its_own_weights_and_identity(tmp_path):
    folder = save_random_model(tmp_path)
    first, same, other = (LocalModel(model_name=folder, dtype=dtype) for dtype in ("auto", "auto", "bfloat16"))
    assert first._weights() is same._weights() is not other._weights()
    assert "dtype" not in first._identifying_params and other._identifying_params["dtype"] == "bfloat16"
