"""FAULTS is a JSON list of {fault, problem, config}: what to do to which entry."""

import json
import os

from gemmwise import Config, Problem

FAULTS = {
    (Problem.from_dict(each["problem"]), Config.from_dict(each["config"])): each["fault"]
    for each in json.loads(os.environ.get("FAULTS", "[]"))
}
