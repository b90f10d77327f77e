"""Images and results show themselves in Jupyter. Nothing else is imported until one of them is shown."""

import sys

# By name, so that they need neither be imported here, nor know of pictures themselves.
_SHOWN = {
    "values.image": "Image",
    "values.table": "Table",
    "values.model": "Model",
    "engine.single": "Result",
    "cohort.run": "Cohort",
    "tuning.outcome": "Tuned",
}


def register() -> None:
    if shell := sys.modules["IPython"].get_ipython():
        for module, name in _SHOWN.items():
            shell.display_formatter.formatters["text/html"].for_type_by_name(f"imgpipe.{module}", name, _html)


def _html(thing: object) -> str:
    from imgpipe.notebook.views import html_of

    return html_of(thing)
