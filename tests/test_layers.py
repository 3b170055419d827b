"""The top-level modules of a crate import each other in one direction only."""

import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


def imported(code):
    """The top-level modules that some code names. Tests may reach anywhere."""
    code = re.sub(r"//.*", "", code).partition("#[cfg(test)]\nmod tests {")[0]
    names = set(re.findall(r"\bcrate::(\w+)", code))
    for group in re.findall(r"\bcrate::\{([^;]*)\};", code):
        names.update(re.findall(r"(?:^|,)\s*(\w+)", re.sub(r"\{[^{}]*\}", "", group)))
    return names


def imports(source):
    graph = {}
    for path in source.rglob("*.rs"):
        parts = path.relative_to(source).with_suffix("").parts
        if not {"tests", "simulation"} & set(parts):
            graph.setdefault(parts[0], set()).update(imported(path.read_text()) - {parts[0]})
    return graph


@pytest.mark.parametrize("crate", ["agent", "engine"])
def test_no_modules_import_each_other_in_a_circle(crate):
    graph = imports(ROOT / crate / "src")
    assert "config" in graph
    graphlib.TopologicalSorter(graph).prepare()


def test_only_the_setup_and_the_commands_reach_a_protocol():
    users = {module for module, names in imports(ROOT / "agent/src").items() if "connectors" in names}
    assert users == {"cli", "fuzz", "setup"}


def test_every_form_of_import_is_seen():
    assert imported(
        "use crate::a::B;\nuse crate::{c, d::{E, F}};\nlet x = crate::g::h(); // crate::i"
    ) == set("acdg")
