"""Run by the Python that has the OpenAI Agents SDK: openai_agents_task.py BASE_URL"""

import subprocess
import sys

from agents import Agent, OpenAIResponsesModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI


@function_tool
def terminal(command: str) -> str:
    """Run a shell command."""
    return subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout


set_tracing_disabled(True)
model = OpenAIResponsesModel("gpt-6-sol", AsyncOpenAI(base_url=sys.argv[1], api_key="unused"))
agent = Agent(name="walker", instructions="You follow trails.", tools=[terminal], model=model)
print(Runner.run_sync(agent, "Follow the trail from clue_0.txt.", max_turns=40).final_output)
