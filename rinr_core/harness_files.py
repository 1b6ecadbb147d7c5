"""A harness as files: instructions.md, and an Agent Skills folder for each skill."""

import difflib
import re
import sys
from pathlib import Path
from typing import Any

import yaml

from rinr_core.agent.history import ContextSettings
from rinr_core.errors import BadInput
from rinr_core.files import new_folder, read_text
from rinr_core.harness import EXAMPLE_HEADING, Harness, Skill
from rinr_core.schema import parse
from rinr_core.yaml_files import read_yaml

SCOPE_KEYS = ("when", "unless")
CONTEXT = "context.yaml"


def files_of(harness: Harness) -> dict[str, str]:
    skills = {f"skills/{skill.name}/SKILL.md": _skill_text(skill) for skill in harness.skills}
    context = {CONTEXT: yaml.safe_dump(said)} if (said := harness.context.model_dump(exclude_defaults=True)) else {}
    return {"instructions.md": harness.instructions + "\n", **context, **skills}


def save_harness(harness: Harness, folder: Path) -> None:
    with new_folder(folder) as partial:
        for name, text in files_of(harness).items():
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            (partial / name).write_text(text, encoding="utf-8")


def load_harness(folder: Path) -> Harness:
    if not (folder / "instructions.md").is_file():
        raise BadInput(f"{folder} is not a harness: it has no instructions.md.")
    skills = [_read_skill(path / "SKILL.md") for path in sorted(folder.glob("skills/[!.]*")) if path.is_dir()]
    context = parse(ContextSettings, read_yaml(path) or {}, path) if (path := folder / CONTEXT).exists() else {}
    instructions = read_text(folder / "instructions.md")
    return parse(Harness, {"instructions": instructions, "skills": skills, "context": context}, folder)


def diff(old: Harness, new: Harness) -> str:
    before, after = files_of(old), files_of(new)
    lines: list[str] = []
    for name in sorted(before | after):
        sides = (side.get(name, "").splitlines() for side in (before, after))
        lines += difflib.unified_diff(next(sides), next(sides), f"a/{name}", f"b/{name}", lineterm="")
    return "\n".join(lines)


def _skill_text(skill: Skill) -> str:
    front: dict[str, Any] = {"name": skill.name, "description": skill.description}
    # The specification allows only strings as metadata.
    if scope := {key: ", ".join(terms) for key in SCOPE_KEYS if (terms := getattr(skill.scope, key))}:
        front["metadata"] = scope
    parts = [f"---\n{yaml.safe_dump(front, sort_keys=False, allow_unicode=True, width=sys.maxsize)}---", skill.guidance]
    for example in skill.examples:
        parts.append(EXAMPLE_HEADING)
        # Quoting every line keeps a turn's text from being read as structure.
        parts += [f"**{turn.role}**\n> " + turn.text.replace("\n", "\n> ") for turn in example]
    return "\n\n".join(filter(None, parts)) + "\n"


def _read_skill(path: Path) -> Skill:
    text = read_text(path)
    parts = re.match(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)", text, re.DOTALL)
    try:
        # BaseLoader builds strings only, so a term such as `no` stays a word.
        front = yaml.load(parts[1], yaml.BaseLoader) if parts else None
    except yaml.YAMLError as error:
        raise BadInput(f"{path}: the front matter is not YAML: {error}") from error
    if not parts or not isinstance(front, dict) or not isinstance(metadata := front.get("metadata") or {}, dict):
        raise BadInput(f"{path}: a skill starts with its name and description as YAML between two lines of ---.")

    guidance: list[str] = []
    examples: list[list[dict[str, str]]] = []
    for number, line in enumerate(text[parts.end() :].split("\n"), parts[0].count("\n") + 1):
        if line == EXAMPLE_HEADING:
            examples.append([])
        elif not examples:
            guidance.append(line)
        elif role := re.fullmatch(r"\*\*(user|assistant|tool)\*\*", line.strip().lower()):
            examples[-1].append({"role": role[1], "text": ""})
        elif line.startswith(">") and examples[-1]:
            examples[-1][-1]["text"] += line[1:].removeprefix(" ") + "\n"
        elif line.strip():
            raise BadInput(f"{path}, line {number}: expected **user**, **assistant**, **tool** or a '> ' quote.")

    terms = {key: metadata.get(key, "") for key in SCOPE_KEYS}
    scope = {key: [t for t in v.split(",") if t.strip()] if isinstance(v, str) else v for key, v in terms.items()}
    fields = {key: front[key] for key in ("name", "description") if key in front}
    return parse(Skill, {**fields, "scope": scope, "guidance": "\n".join(guidance), "examples": examples}, path)
