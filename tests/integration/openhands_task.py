"""Run by the Python that has the OpenHands SDK: openhands_task.py BASE_URL native|text|responses"""

import sys
from pathlib import Path

from openhands.sdk import LLM, Agent, Conversation, Tool
from openhands.tools.terminal import TerminalTool

url, calls = sys.argv[1:]
model, mode = ("openai/gpt-6-sol", "responses") if calls == "responses" else ("openai/scripted", "chat")
llm = LLM(model=model, base_url=url, api_key="unused", api_mode=mode, native_tool_calling=calls != "text")
agent = Agent(llm=llm, tools=[Tool(name=TerminalTool.name, params={"terminal_type": "subprocess"})])
conversation = Conversation(agent=agent, workspace=Path.cwd(), visualizer=None)
conversation.send_message("Follow the trail from clue_0.txt, and note each step in trail.txt.")
conversation.run()
print(conversation.state.execution_status.value)
conversation.close()
