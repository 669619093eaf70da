"""Small steps that these tests share."""

import asyncio


async def until(condition, seconds=60):
    """Waits for `condition()` without stopping the event loop."""
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.02)


def plant(root, files):
    """Makes each file, with its name as its content."""
    for name in files.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    return [root / name for name in files.split()]
