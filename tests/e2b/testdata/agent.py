"""A task for OpenAI's Agents SDK, whose sandbox is E2B's. The model is at argv[1]."""

import asyncio
import sys
from pathlib import Path

from agents import OpenAIChatCompletionsModel, Runner, set_tracing_disabled
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.run import RunConfig
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from openai import AsyncOpenAI

CHECK = b"from calc import add\nassert add(2, 3) == 5\nprint('all is well')\n"


async def main():
    set_tracing_disabled(True)
    model = OpenAIChatCompletionsModel("scripted", AsyncOpenAI(base_url=sys.argv[1], api_key="none"))
    agent = SandboxAgent(name="coder", model=model, instructions="Make check.py pass.", capabilities=[Shell()])
    client = E2BSandboxClient()
    session = await client.create(
        manifest=Manifest(root="/home/user", entries={"check.py": File(content=CHECK)}),
        options=E2BSandboxClientOptions(sandbox_type="e2b", on_timeout="kill"),
    )
    async with session:
        result = Runner.run_streamed(agent, "Fix the project.", run_config=RunConfig(sandbox=SandboxRunConfig(session=session)))
        async for _ in result.stream_events():
            pass
        print(result.final_output, (await session.read(Path("calc.py"))).read().decode())
    print("done")


asyncio.run(main())
