"""A large toolbox: how much of Biomni's catalogue loads and runs offline, and how well requests get their tools.

scripts/bench tools [--json] [--python PYTHON_WITH_BIOMNI]

Biomni is read as text here, and imported or called only in the sandbox. The requests are model-written, each for one
tool that loads. Nothing was tuned on them.
"""

import argparse
import ast
import asyncio
import re
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from statistics import mean, median

from figures import show
from tokenizers import Tokenizer

from rinr.config import load_config
from rinr_core.agent.calls import parse_call
from rinr_core.agent.context import call_instructions
from rinr_core.agent.sandbox.code_tools import Interpreters
from rinr_core.records import Task
from tasks_harbor.environments import opened
from tasks_harbor.grounds import OWN

# Biomni declares none of its scientific libraries, and without pandas no tool imports. These are common and light.
PACKAGES = """biomni==0.0.8 numpy pandas scipy matplotlib biopython scikit-learn scikit-image statsmodels networkx
opencv-python-headless tqdm beautifulsoup4 PyPDF2 googlesearch-python"""
SIGNS = {
    "network_or_llm": r"(?m)^search\(|\b(requests|urllib\.request|Entrez|NCBIWWW|PDBList|arxiv|scholarly|pymed"
    r"|get_llm|anthropic)\b",
    "other_program": r"\b(subprocess|os\.system|\w+Commandline)\b",
    "data_lake": r"data_lake|schema_db",
}
# Each with a part of the result that was worked out by hand.
CALLS = {
    'find_restriction_sites(AAGAATTCAAAAGAATTCAA, ["EcoRI"], false)': "[4, 14]",
    'digest_sequence(AAGAATTCAAAA, ["EcoRI"], false)': "AATTCAAAA",
    "annotate_open_reading_frames(CCATGAAATTTTAGCC, 9)": "MKF",
    "find_sequence_mutations(ACGTTA, ACGATA)": "A4T",
    "find_n_glycosylation_motifs(MKNGTAANPS)": "NGT",
    'analyze_rna_secondary_structure_features("(((...)))")': "base pairs: 3",
}


def python_with_biomni():
    home = Path(sys.prefix) / "biomni"
    if not (home / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", *PACKAGES.split()], check=True, stdout=sys.stderr)
        (home / "installed").touch()
    return home / "bin/python"


def catalogue(folder):
    """Each tool that Biomni describes, with its code and that of all which it uses in its file."""
    tools = {}
    for listing in sorted((folder / "tool_description").glob("*.py")):
        nodes = ast.parse((folder / listing.name).read_text()).body
        defined = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
        for described in ast.literal_eval(ast.parse(listing.read_text()).body[0].value):
            used = [defined[described["name"]]] if described["name"] in defined else []
            for node in used:
                names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
                used += [defined[name] for name in sorted(names & defined.keys()) if defined[name] not in used]
            tools[described["name"]] = [part for node in used for part in ast.walk(node)]
    return tools


async def obstacle(parts, imports):
    """Why a tool cannot run offline, as far as its code and its imports tell."""
    statements = {ast.unparse(part) for part in parts if isinstance(part, ast.Import | ast.ImportFrom)}
    code = [f"{ast.unparse(part.func)}(" for part in parts if isinstance(part, ast.Call)]
    code += [part.arg for part in parts if isinstance(part, ast.arg)]
    code += [part.value for part in parts if isinstance(part, ast.Constant) and part.value == "schema_db"]
    for reason, sign in SIGNS.items():
        if re.search(sign, "\n".join([*code, *statements])):
            return reason
    return None if all([await imports(statement) for statement in sorted(statements)]) else "missing_library"


async def offline(grounds, python, loaded):
    async with opened(OWN, grounds.sandbox) as place:
        interpreters, known = Interpreters(place.sandbox), {}

        async def imports(statement):
            if statement not in known:
                known[statement] = await interpreters.run("python", f"{statement}\nprint('fine')", 60, str(python))
            return known[statement].endswith("fine")

        reasons = Counter([await obstacle(parts, imports) for parts in loaded.values()])
        tools, right = grounds.tools_for(Task(id="", instruction="", rubric=()), interpreters), []
        for text, expected in CALLS.items():
            name, *arguments = parse_call(text)
            right.append(expected in (result := await tools[name].run(tools[name].bind(*arguments))))
            if not right[-1]:
                print(f"{text} lacks {expected}: ...{result[-200:]}", file=sys.stderr)
    needs = {f"needs_{reason}": reasons[reason] for reason in (*SIGNS, "missing_library")}
    return {"offline": reasons[None], **needs, "called": len(CALLS), "called_right": sum(right)}


def relevance(grounds, tokenizer):
    toolbox, lines = grounds.toolbox, Path(__file__).with_name("tools_requests.txt").read_text().splitlines()
    wanted = {request: name for name, request in (line.split(maxsplit=1) for line in lines)}
    offers, seconds = {}, []
    for request in wanted:
        started = time.perf_counter()
        offers[request] = grounds.tools_for(Task(id="", instruction=request, rubric=()))
        seconds.append(time.perf_counter() - started)

    def recall(scores_for):
        best = {request: Counter(scores_for(request)).most_common(toolbox.in_prompt) for request in wanted}
        return mean(name in dict(best[request]) for request, name in wanted.items())

    def tokens(tools):
        return len(tokenizer.encode(call_instructions({n: t for n, t in tools.items() if n in toolbox.tools})))

    return {
        "requests": len(wanted),
        "in_prompt": toolbox.in_prompt,
        "recall": mean(name in list(offers[request]) for request, name in wanted.items()),
        "recall_by_words": recall(toolbox.relevance.by_words),
        "recall_by_meaning": recall(toolbox.relevance.by_meaning),
        "prompt_tokens_all": tokens(toolbox.tools),
        "prompt_tokens_chosen": mean(map(tokens, offers.values())),
        "choice_ms": 1000 * median(seconds),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--python", type=Path, help="Default: that of an environment which is made inside .venv.")
    options = parser.parse_args()
    python = (options.python or python_with_biomni()).absolute()
    config = load_config(None, {"toolbox.modules": ["biomni.tool"], "toolbox.python": python})
    grounds = config.grounds({})
    described = catalogue(next(python.parents[1].glob("lib/*/site-packages/biomni/tool")))
    loaded = {name: parts for name, parts in described.items() if name in grounds.toolbox.tools}
    figures = {"catalogue": len(described), "loaded": len(loaded), "functions_loaded": len(grounds.toolbox.tools)}
    figures |= asyncio.run(offline(grounds, python, loaded))
    show(figures | relevance(grounds, Tokenizer.from_pretrained(config.model.name)), options.json, digits=3)


if __name__ == "__main__":
    main()
