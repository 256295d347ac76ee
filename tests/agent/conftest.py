import pytest

from tests.agent.harness import Agent, FakeServer


@pytest.fixture
async def server():
    server = FakeServer()
    await server.start()
    yield server
    await server.stop()


@pytest.fixture
async def idle_agent(server, tmp_path):
    agent = Agent(server, tmp_path / "node")
    yield agent
    try:
        await agent.stop()
    finally:
        await agent.stop_tasks()


@pytest.fixture
async def agent(idle_agent):
    idle_agent.start()
    return idle_agent
