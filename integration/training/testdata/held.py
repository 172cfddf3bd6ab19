"""Run the DDP example, but hold rank 1 at a step, so that a test can strike midway."""

import os
import sys
import time

import train

HOLD_AT = {"1": "step 8 ", "2": "step 13 "}.get(os.environ["SCHED_ATTEMPT"])
say = train.say


def say_and_hold(line: str) -> None:
    say(line)
    if HOLD_AT and line.startswith(HOLD_AT) and os.environ["RANK"] == "1":
        say(f"pid {os.getpid()} is held")
        time.sleep(3600)


train.say = say_and_hold
sys.exit(train.main())
