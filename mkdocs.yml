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
  - index.md
  - learnt-kernels.md
  - guide.md
  - estimators/kernels.md
  - estimators/gaussian-processes.md
  - tuning.md
  - uncertainty.md
  - explaining.md
  - reports.md
  - estimators/choosing.md
  - from-scikit-learn.md
  - command-line.md
  - reading-tables.md
  - cleaning.md
  - model-files.md
  - serving.md
  - libsvm-programs.md
  - cluster.md
  - reference.md
  - estimators/mathematics.md
  - architecture.md
  - Benchmarks: benchmarks/README.md
