"""Fills in the manual's generated parts as MkDocs builds it: the commands, and the methods."""

import typer

from dubito import cli
from dubito.methods.registry import BUILT_IN


def commands():
    """Each command's help."""
    for name, command in typer.main.get_command(cli.app).commands.items():
        context = command.make_context(f"dubito {name}", [], resilient_parsing=True)
        yield f"## {name}\n\n```text\n{command.get_help(context)}\n```\n"


def methods():
    """Each method's options, and then the formula and the papers at the top of its file."""
    for name, place in BUILT_IN.items():
        module, kind = f"dubito.methods.{place}".split(":")
        headed = f"heading: {name}, toc_label: {name}"
        bare = "show_root_heading: false, show_root_toc_entry: false"
        yield f"::: {module}.{kind}\n    options: {{{headed}, members: []}}\n"
        yield f"::: {module}\n    options: {{{bare}, members: []}}\n"


def on_page_markdown(markdown, **page):
    for part in (commands, methods):
        if (mark := f"<!-- {part.__name__} -->") in markdown:
            markdown = markdown.replace(mark, "\n".join(part()))
    return markdown
