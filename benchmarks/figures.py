"""How a benchmark ends."""

import json


def show(figures, as_json, digits=2):
    figures = {name: round(value, digits) for name, value in figures.items()}
    print(json.dumps(figures) if as_json else "\n".join(f"{name:52}{value}" for name, value in figures.items()))
