"""What is wrong with a rubric that a person wrote or edited, before any trial is spent on it."""

import ast
import csv
import inspect
import json
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from rinr_core.records import Asset, Criterion
from rubrics.verifier import judging
from rubrics.verifier.attempt import Attempt
from rubrics.verifier.reward import CHECKS, JUDGE

KNOWN: dict[str, Callable[..., object]] = {**CHECKS, JUDGE: judging.requests}


def rubric_problem(rubric: Sequence[Criterion]) -> str | None:
    if not any(criterion.outcome and criterion.weight for criterion in rubric):
        return "it needs an outcome criterion with a weight above 0"
    if len({criterion.name for criterion in rubric}) < len(rubric):
        return "two criteria have the same name"
    for criterion in rubric:
        if criterion.check not in KNOWN:
            return f"'{criterion.check}' is not one of the checks: {', '.join(KNOWN)}"
        try:
            _try_out(criterion.check, criterion.settings)
        except ValidationError as error:
            first = error.errors()[0]
            problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
            return f"the settings of '{criterion.name}' are wrong: {problem}"
        except (ValueError, KeyError, SyntaxError, re.error, csv.Error) as error:
            return f"the settings of '{criterion.name}' are wrong: {type(error).__name__}: {error}"
    return None


def _try_out(check: str, settings: dict[str, Any]) -> None:
    _settings_of(check).model_validate_json(json.dumps(settings), strict=True)
    attempt = Attempt("Answer: 1")
    if check == JUDGE:
        judging.requests(attempt, judging.Setting("", None, {}, 1, 1000), **settings)
        return
    CHECKS[check](attempt, **settings)
    for name in filter(None, [settings.get("path"), *(settings.get("files") or ())]):
        Asset(name=name, content=b"")  # refuses a path that leaves the working folder
    if check == "python":
        parts = ast.parse(settings["source"]).body
        if not any(isinstance(p, ast.FunctionDef) and p.name == "check" and len(p.args.args) == 2 for p in parts):
            raise ValueError("the source must define check(reply, calls)")


@cache
def _settings_of(check: str) -> type[BaseModel]:
    """A check's keyword parameters are its settings."""
    parameters = [p for p in inspect.signature(KNOWN[check]).parameters.values() if p.kind is p.KEYWORD_ONLY]
    fields: dict[str, Any] = {p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in parameters}
    return create_model(check, __config__=ConfigDict(extra="forbid"), **fields)
