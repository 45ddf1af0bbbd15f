site_name: skdtm
use_directory_urls: false # so that the links work when a page is opened from disk
extra:
  homepage: index.html
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs, toc.integrate]
nav:
  - Start: [index.md, install.md, Tutorial: tutorial.md, backbones.md]
  - Gallery:
      - gallery.md
      - gallery/stroke_outcome.md
      - gallery/one_pipeline.md
      - gallery/explain_stroke.md
      - gallery/age_in_the_scan.md
      - gallery/brain_age.md
      - gallery/glioma_survival.md
      - gallery/multimodal_fusion.md
      - gallery/conformal_sets.md
  - Guides:
      - Your data: [tables.md, scans.md, checking.md, patients.md, missing-values.md, wide-tables.md]
      - Predicting: [dtm.md, regression.md, survival.md, causal-cnn.md, fusion.md, active-learning.md]
      - Judging: [studies.md, explanations.md, clusters.md]
      - Publishing: [report.md, equation.md, saving.md]
      - command-line.md
      - skorch.md
  - Evidence: [accuracy.md, benchmarks.md]
  - Help: [troubleshooting.md, glossary.md, architecture.md]
  - API:
      - api.md
      - skdtm.models: api/models.md
      - skdtm.study: api/study.md
      - skdtm.explain: api/explain.md
      - skdtm.io: api/io.md
      - skdtm.preprocessing: api/preprocessing.md
      - skdtm.active: api/active.md
      - skdtm.metrics: api/metrics.md
      - skdtm.plot: api/plot.md
      - skdtm.persistence: api/persistence.md
      - skdtm.datasets: api/datasets.md
      - skdtm.nn: api/nn.md
      - skdtm.exceptions: api/exceptions.md
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight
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
            show_bases: false
            docstring_section_style: list
            inherited_members: true
            filters: public
