import pytest

from pactgraph.models import vllm_launch


@pytest.mark.parametrize(
    ("model", "tools", "reasoning"),
    [
        ("Qwen/Qwen3-8B", "hermes", "qwen3"),
        ("Qwen/Qwen3-4B-Instruct-2507", "hermes", None),
        ("deepseek-ai/DeepSeek-R1-Distill-Llama-8B", "hermes", "deepseek_r1"),
        ("meta-llama/Llama-3.1-8B-Instruct", "llama3_json", None),
        ("mistralai/Ministral-8B-Instruct-2410", "mistral", None),
        ("HuggingFaceTB/SmolLM2-360M-Instruct", "hermes", None),
        ("HuggingFaceTB/SmolLM3-3B", "hermes", None),
        ("ibm-granite/granite-3.3-2b-instruct", "granite", None),
        ("ibm-granite/granite-4.0-h-small", "granite4", None),
        ("ibm-granite/granite-4.2-30b", "qwen3_coder", "granite_thinking_parser"),
        ("google/gemma-4-E4B-it", "gemma4", "gemma4"),
        ("google/functiongemma-270m-it", "functiongemma", None),
        ("zai-org/GLM-4.7-Flash", "glm47", "glm47"),
        ("moonshotai/Kimi-K2-Instruct", "kimi_k2", None),
        ("moonshotai/Kimi-K2-Thinking", "kimi_k2", "kimi_k2"),
        ("MiniMaxAI/MiniMax-M2", "minimax_m2", "minimax_m2"),
        ("deepseek-ai/DeepSeek-V3-0324", "deepseek_v3", None),
        ("deepseek-ai/DeepSeek-V3.2", "deepseek_v32", "deepseek_v3"),
        ("deepseek-ai/DeepSeek-V4-Flash", "deepseek_v4", "deepseek_v4"),
        ("microsoft/Phi-4-mini-instruct", "phi4_mini_json", None),
        ("allenai/Olmo-3-7B-Instruct", "olmo3", None),
        ("allenai/Olmo-3-32B-Think", "olmo3", "olmo3"),
        ("Salesforce/Llama-xLAM-2-8B-fc-r", "xlam", None),
        ("NousResearch/Hermes-3-Llama-3.1-8B", "hermes", None),
        ("/cache/models--openai--gpt-oss-20b/snapshots/1f", "openai", "openai_gptoss"),
    ],
)
def test_each_family_gets_its_parsers(model, tools, reasoning):
    flags = vllm_launch.serve_flags(model, [], 1)
    assert vllm_launch.flag_value(flags, "--tool-call-parser") == tools
    assert vllm_launch.flag_value(flags, "--reasoning-parser") == reasoning
