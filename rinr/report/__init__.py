"""report.html: one file, with no script and nothing to fetch."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from rinr import wording
from rinr.report.charts import gate_chart, training_chart
from rinr.report.tree import version_tree
from rinr.summary import Summary
from rinr_core.errors import BadInput
from rinr_core.files import write_text
from rinr_core.schema import parse
from rinr_core.store import RunStore, read_versioned


def read_summary(store: RunStore) -> Summary:
    if not store.summary.exists():
        raise BadInput(f"{store.folder} holds no finished run. The command that started a run also resumes it.")
    return parse(Summary, read_versioned(store.summary), store.summary)


def write_report(store: RunStore) -> Summary:
    summary = read_summary(store)
    templates = Environment(
        loader=PackageLoader("rinr.report", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = templates.get_template("report.html.jinja").render(
        run=summary,
        name=store.folder.resolve().name,
        say=wording,
        tree=version_tree(summary),
        gate=gate_chart(summary),
        training=training_chart(summary),
    )
    write_text(store.report, page)
    return summary
