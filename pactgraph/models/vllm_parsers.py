"""The parsers that vLLM needs to read each model family's tool calls and reasoning.

The names are those of vLLM 0.35. A reasoning parser that waits for a closing tag takes the whole answer of a model
that did not think for reasoning. So a model that never thinks, or may skip it unasked, gets none: pactgraph finds the
tags in a reply's text itself.
"""

import re

_FAMILIES: tuple[tuple[str, str, str | None], ...] = (
    # Fine-tunes come first, as they are named after a base model whose format they no longer have.
    (r"deepseek-r1.*(qwen|llama)|qwq", "hermes", "deepseek_r1"),
    (r"hermes", "hermes", None),
    (r"xlam", "xlam", None),
    (r"toolace", "pythonic", None),
    (r"nemotron-3", "qwen3_coder", "nemotron_v3"),
    (r"functiongemma", "functiongemma", None),
    (r"holo2", "hermes", "holo2"),
    (r"apertus", "apertus", None),
    (r"command-a-reasoning", "cohere_command3", "cohere_command3"),
    (r"command-a-plus|north-mini", "cohere_command4", "cohere_command4"),
    (r"deepseek-r1", "deepseek_v3", "deepseek_r1"),
    (r"deepseek-v3\.1", "deepseek_v31", "deepseek_v3"),
    (r"deepseek-v3\.2", "deepseek_v32", "deepseek_v3"),
    (r"deepseek-v3", "deepseek_v3", None),
    (r"deepseek-v4\.1", "deepseek_v41", "deepseek_v41"),
    (r"deepseek-v4", "deepseek_v4", "deepseek_v4"),
    (r"ernie-4\.5.*thinking", "ernie45", "ernie45"),
    (r"ernie-4\.5", "ernie45", None),
    (r"gemma-?4", "gemma4", "gemma4"),
    (r"gigachat-?3", "gigachat3", None),
    (r"glm-4\.[56]", "glm45", "glm45"),
    (r"glm-(4\.7|5)", "glm47", "glm47"),
    (r"gpt-oss", "openai", "openai_gptoss"),
    (r"granite-20b-functioncalling", "granite-20b-fc", None),
    # The reasoning parser named granite knows only version 3.2's wording, and works with neither tools nor formats.
    (r"granite-3", "granite", None),
    (r"granite-4\.[01]", "granite4", None),
    (r"granite-4", "qwen3_coder", "granite_thinking_parser"),
    (r"hunyuan-a13b", "hunyuan_a13b", "hunyuan_a13b"),
    (r"\bhy3\b", "hy_v3", "hy_v3"),
    (r"\bhy4\b", "hy_v4", "hy_v4"),
    (r"\binkling", "inkling", "inkling"),
    (r"internlm", "internlm", None),
    (r"k2-horizon", "k2_horizon", "k2_horizon"),
    (r"kimi-k2-(instruct|base)", "kimi_k2", None),
    (r"kimi-k2", "kimi_k2", "kimi_k2"),
    (r"kimi-k3", "kimi_k3", "kimi_k3"),
    (r"lfm2", "lfm2", None),
    (r"\bling-3", "ling3", "ling3"),
    (r"llama-?4", "llama4_pythonic", None),
    (r"llama-?3", "llama3_json", None),
    (r"longcat", "longcat", None),
    (r"mimo-v2", "mimo", "mimo"),
    (r"minicpm-?5", "minicpm5", None),
    (r"minimax-m2", "minimax_m2", "minimax_m2"),
    (r"minimax-m3", "minimax_m3", "minimax_m3"),
    (r"magistral|ministral.*reasoning", "mistral", "mistral"),
    (r"m[ia]\w*[sx]tral|devstral|codestral|pixtral", "mistral", None),
    (r"muse-glimmer", "muse_glimmer", "muse_glimmer"),
    (r"olmo-3.*think", "olmo3", "olmo3"),
    (r"olmo-3", "olmo3", None),
    (r"phi-4-mini", "phi4_mini_json", None),
    (r"qwen3-coder", "qwen3_coder", None),
    (r"qwen3\.\d", "qwen3_coder", "qwen3"),
    (r"qwen3.*instruct", "hermes", None),
    (r"qwen3.*thinking", "hermes", "deepseek_r1"),
    (r"qwen3", "hermes", "qwen3"),
    (r"seed-oss", "seed_oss", "seed_oss"),
    (r"step-3\.[57]", "step3p5", "step3p5"),
    (r"\bstep-?3\b", "step3", "step3"),
    (r"", "hermes", None),  # Qwen2.5 and SmolLM3, among many
)


def parsers(model: str) -> tuple[str, str | None]:
    """The tool parser and the reasoning parser of the first family that is found in a model's name."""
    return next((tools, reasoning) for name, tools, reasoning in _FAMILIES if re.search(name, model, re.IGNORECASE))
