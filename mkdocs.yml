site_name: dubito
site_description: Fast neural-network ensembles with honest uncertainty, tested under shift.
strict: true
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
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
  - Start:
      - start-table.md
      - start-module.md
      - start-study.md
  - Use:
      - uncertainty.md
      - tables.md
      - groups-and-time.md
      - targets.md
      - decide.md
      - explain.md
      - monitor.md
      - adapt.md
      - backbones.md
      - estimators.md
      - studies.md
      - large-runs.md
      - export.md
      - examples.md
  - Methods:
      - choosing.md
      - methods.md
      - one-run.md
      - combining.md
      - more-methods.md
      - auto.md
      - images.md
      - shift-aware.md
  - Measurements:
      - real-tables.md
      - speed.md
      - natural-shift.md
      - reproduction.md
      - limits.md
  - Reference:
      - cli.md
      - api.md
      - formats.md
      - faults.md
  - Extend:
      - add-a-method.md
      - architecture.md
