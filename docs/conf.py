"""Build the site from the repository's top folder: ``sphinx-build -c docs . site``."""

import re

from causalstats.storage.__main__ import schema_tables

project = "causalstats"
root_doc = "docs/index"
include_patterns = ["docs/**.md", "vignettes/*.py"]
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = project
html_show_copyright = False

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_custom_formats = {".py": ["jupytext.reads", {"fmt": "py:percent"}]}
nb_execution_mode = "force"
nb_execution_timeout = 300
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_merge_streams = True

autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_default_options = {"members": True}
napoleon_use_ivar = True
napoleon_use_rtype = False
napoleon_custom_sections = ["Returned"]


def setup(app):
    app.connect("autodoc-process-docstring", spell_out, priority=400)
    app.connect("source-read", add_schema)


def add_schema(app, page, source):
    if page == "docs/saving":
        source[0] += "\n" + schema_tables()


def spell_out(app, what, name, obj, options, lines):
    """Napoleon takes all that follows a name for its type, where many of our docstrings have a description."""
    text = re.sub(r"^([\w*][\w*, ]*) : (.*)$(?!\n +[A-Z])", r"\1\n    \2", "\n".join(lines), flags=re.MULTILINE)
    lines[:] = text.replace("Returns\n-------", "Returned\n--------").split("\n")
