site_name: skdtm
theme:
  name: material
  font: false
nav:
  - index.md
  - Your own data: [tables.md, scans.md, patients.md, missing-values.md, wide-tables.md]
  - Estimators: [dtm.md, survival.md, causal-cnn.md, active-learning.md, fusion.md]
  - explanations.md
  - studies.md
  - command-line.md
  - saving.md
  - clusters.md
  - skorch.md
  - accuracy.md
  - benchmarks.md
  - architecture.md
  - api.md
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.arithmatex: { generic: true }
hooks:
  - docs/_mathml.py
exclude_docs: "*.py"
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            show_root_heading: true
            show_source: false
            inherited_members: true
            filters: public
