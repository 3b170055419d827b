"""The shape of every saved type is locked, since postcard is positional and would misread a changed one.

A variant added at the end of an enum passes. A new type must be added to `saved-shapes.txt`; run this
file as a program to print the present shapes. Any other change needs a new format, and a reader for the old.
"""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LOCK = ROOT / "tests/saved-shapes.txt"
# Their types are JSON, which goes by name.
NOT_SAVED = re.compile(
    r"/(status|observe|control|cli|sink|codecs(?!/sparkplug/births)|tests)[/.]|/(report|spec|ceiling|traffic|flash|task)\.rs"
)
SERIALISED = re.compile(
    r"#\[derive\([^)]*Serialize[^)]*\)\]\s*(?:#\[[^\n]*\]\s*)*(?:pub\S* )?(struct|enum) (\w+)[^{(;]*[{(]"
)


def members(code, start):
    """The fields or variants that begin at `start`, apart from those that are skipped."""
    found, depth = [""], 0
    for character in code[start:].replace("->", ""):
        depth += (character in "{(<[") - (character in "})>]")
        if depth < 0:
            break
        if character == "," and depth == 0:
            found.append("")
        else:
            found[-1] += character
    tidied = (re.sub(r"pub(\(\w+\))? |#\[default\] |,(?= })", "", " ".join(one.split())) for one in found)
    return [one for one in tidied if one and not one.startswith("#[serde(skip)]")]


def shapes(code):
    code = re.sub(r"//.*", "", code)
    return [(f"{found[1]} {found[2]}", members(code, found.end())) for found in SERIALISED.finditer(code)]


def present():
    paths = (
        path for path in ROOT.glob("*/src/**/*.rs") if not NOT_SAVED.search(f"/{path.relative_to(ROOT)}")
    )
    return sorted(shape for path in paths for shape in shapes(path.read_text()))


def differences(locked, found):
    def is_kept(old, new):
        return old == new or (
            old[0] == new[0] and new[0].startswith("enum") and new[1][: len(old[1])] == old[1]
        )

    changed = [old for old in locked if not any(is_kept(old, new) for new in found)]
    return changed + [new for new in found if not any(is_kept(old, new) for old in locked)]


def test_no_saved_type_has_changed():
    lines = (line.split(" | ") for line in LOCK.read_text().splitlines())
    assert differences([(name, rest) for name, *rest in lines], present()) == []


def test_only_an_appended_variant_or_a_skipped_field_passes():
    def shapes_of(variants, fields):
        derive = "#[derive(Serialize, Deserialize)]"
        return shapes(f"{derive}\nenum E {{ {variants} }}\n{derive}\npub struct S<T> {{ {fields} }}")

    locked = shapes_of("A, B(u8)", "a: Map<T, u8>")
    assert not differences(locked, shapes_of("A, B(u8), C", "a: Map<T, u8>, #[serde(skip)] b: u8"))
    assert differences(locked, shapes_of("C, A, B(u8)", "a: Map<T, u8>"))
    assert differences(locked, shapes_of("A, B(u16)", "a: Map<T, u8>"))
    assert differences(locked, shapes_of("A, B(u8)", "a: Map<T, u8>, b: u8"))


if __name__ == "__main__":
    for name, parts in present():
        print(" | ".join([name, *parts]))
