site_name: dubito
site_description: Fast neural-network ensembles with honest uncertainty, tested under shift.
strict: true
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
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
  - Start:
      - start-table.md
      - start-photos-and-text.md
      - start-module.md
      - start-study.md
  - Data:
      - tables.md
      - groups-and-time.md
      - targets.md
      - backbones.md
  - Use predictions:
      - uncertainty.md
      - decide.md
      - explain.md
      - monitor.md
      - adapt.md
      - export.md
  - Train:
      - estimators.md
      - own-training.md
      - trained-modules.md
      - stacking.md
      - large-runs.md
      - studies.md
      - examples.md
  - Methods:
      - methods/index.md
      - methods/tables.md
      - methods/images.md
      - methods/pretrained.md
      - methods/ensembles.md
      - methods/diversity.md
      - methods/mixture-of-experts.md
      - methods/dropout.md
      - methods/bayesian.md
      - methods/combining.md
      - methods/shift.md
      - methods/distillation.md
  - Measurements:
      - measurements/methods.md
      - measurements/tables.md
      - measurements/real-tables.md
      - measurements/images.md
      - measurements/unseen-shifts.md
      - measurements/natural-shift.md
      - measurements/acting.md
      - measurements/adaptation.md
      - measurements/distillation.md
      - measurements/speed.md
      - measurements/reproduction.md
  - Reference:
      - cli.md
      - api.md
      - limits.md
      - formats.md
      - faults.md
  - Extend:
      - add-a-method.md
      - architecture.md
