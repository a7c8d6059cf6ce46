site_name: dubito
site_description: Fast neural-network ensembles with honest uncertainty, tested under shift.
strict: true
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
hooks: [docs/generate.py]
exclude_docs: "*.py*"
extra_css: [manual.css]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            show_source: false
            show_bases: false
            show_root_heading: true
            heading_level: 3
nav:
  - index.md
  - concepts.md
  - data.md
  - coverage.md
  - training.md
  - wrap.md
  - own-model.md
  - dense.md
  - methods.md
  - decide.md
  - monitor.md
  - deploy.md
  - studies.md
  - commands.md
  - reference.md
  - add-a-method.md
  - architecture.md
