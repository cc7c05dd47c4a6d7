"""A Restate service. POST a number to /steps/chain: it runs that many steps, and says how many succeeded."""

import restate

from job import run_true

# Without the hint, each step would inspect the function for it.
OPTIONS = restate.RunOptions(type_hint=int)

steps = restate.Service("steps")


async def step() -> int:
    """Restate would hand a plain function to a thread, which is slower."""
    return run_true()


@steps.handler()
async def chain(context: restate.Context, length: int) -> int:
    return sum([await context.run_typed("true", step, OPTIONS) for _ in range(length)])


app = restate.app([steps])
