site_name: Mercer
theme:
  font: false
markdown_extensions: [pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            merge_init_into_class: true
            separate_signature: false
            show_bases: false
            show_root_heading: true
            show_source: false
            heading_level: 3
nav:
  - Home: index.md
  - Getting started:
      - Tutorial: tutorial.md
      - guide.md
      - from-lightgbm.md
      - from-scikit-learn.md
  - Recipes:
      - recipes/counts.md
      - recipes/imbalanced-classes.md
      - recipes/text.md
      - recipes/forecasting.md
  - Working with tables:
      - reading-tables.md
      - cleaning.md
      - validation.md
      - uncertainty.md
      - explaining.md
      - reports.md
      - command-line.md
  - Deploying and scaling:
      - serving.md
      - model-files.md
      - cluster.md
  - Single estimators:
      - estimators/choosing.md
      - tuning.md
      - estimators/kernels.md
      - estimators/gaussian-processes.md
      - libsvm-programs.md
  - Reference:
      - reference.md
      - learnt-kernels.md
      - estimators/mathematics.md
      - architecture.md
      - benchmarks/summary.md
      - benchmarks/README.md
