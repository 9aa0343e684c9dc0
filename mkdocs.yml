site_name: probrec
site_description: Probabilistic recommendation on JAX, NumPyro, optax and ArviZ
strict: true
use_directory_urls: false # so that the built pages also open as files
watch: [probrec, README.md, CONTRIBUTING.md, CHANGELOG.md]
hooks: [docs/theme/pages.py]
exclude_docs: |
  *.py
  __pycache__/
extra_css: [theme/style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # Nothing is fetched from elsewhere, to build the site or to read it.
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]

markdown_extensions:
  - toc: { permalink: true, toc_depth: 3 }
  - pymdownx.arithmatex: { generic: true, inline_syntax: [dollar] }
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: math
          class: arithmatex
          format: !!python/object/apply:pymdownx.arithmatex.arithmatex_fenced_format
            kwds: { which: generic }

plugins:
  - search:
      separator: '[\s\-.,()=]+' # Names such as fold_in stay whole.
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/theme/docstrings.py]
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_unknown_params: false # One entry may describe several. The tests check them.
              warn_missing_types: false
            docstring_section_style: list
            filters: ["!^_"]
            members: false # but where a page says null, for all
            members_order: source
            separate_signature: true
            show_signature_annotations: true
            line_length: 80
            merge_init_into_class: true
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            show_labels: false
            show_source: false

nav:
  - Home: index.md
  - tutorial.md
  - Choosing a model: choosing.md
  - glossary.md
  - Data:
      - data.md
      - files.md
      - splits.md
  - Models:
      - composing.md
      - choice.md
      - models.md
      - Missing not at random: mnar.md
      - own-model.md
  - Using a fit:
      - uncertainty.md
      - evaluation.md
      - experiments.md
      - protocols.md
      - policies.md
      - reading.md
      - requests.md
      - saving.md
      - scaling.md
      - migrating.md
  - Evidence:
      - studies.md
      - benchmarks.md
  - API reference:
      - Overview: reference.md
      - reference/data.md
      - reference/models.md
      - reference/parts.md
      - reference/sources.md
      - reference/solvers.md
      - reference/fitting.md
      - reference/evaluation.md
      - reference/selection.md
      - reference/interpretation.md
      - reference/extending.md
  - Project:
      - source/CONTRIBUTING.md
      - architecture.md
      - source/CHANGELOG.md
