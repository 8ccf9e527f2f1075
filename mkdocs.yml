# `make docs` builds this into build/site.
site_name: edropout
site_description: Evolutional and data-dependent dropout for JAX and Flax
site_dir: build/site
use_directory_urls: false  # so that the pages also open without a server
watch: [README.md, edropout]

nav:
  - Get started:
      - Overview: index.md  # README.md
      - Installing: install.md
  - Use the layer:
      - Guide: guide.md
      - Method: method.md
      - Linear models: linear.md
  - Test it on your model:
      - Your Flax model: your-model.md
      - Run a study: studies.md
      - The protocol: protocol.md
  - Reproduce the paper:
      - The paper's studies: reproducing.md
      - Command line: command-line.md
      - Networks: networks.md
      - Image data: data.md
      - Theory: theory.md
  - Results:
      - The paper, and where it helps: results.md
      - The table of claims: repository/experiments/results/as-published/claims.md
      - Reports, as published:
          - MNIST: repository/experiments/results/as-published/mnist/summary.md
          - CIFAR-10: repository/experiments/results/as-published/cifar10/summary.md
          - SVHN: repository/experiments/results/as-published/svhn/summary.md
          - CIFAR-100: repository/experiments/results/as-published/cifar100/summary.md
          - Batch norm: repository/experiments/results/as-published/batchnorm/summary.md
          - Linear models: repository/experiments/results/as-published/linear/summary.md
      - Reports, tuned:
          - CIFAR-100: repository/experiments/results/cifar100/summary.md
          - Linear models: repository/experiments/results/linear/summary.md
      - Memory and speed: benchmarks.md
  - Reference:
      - API and guarantees: api.md
      - edropout: api/edropout.md
      - edropout.linen: api/linen.md
      - edropout.nnx: api/nnx.md
      - edropout.study: api/study.md
      - edropout.training: api/training.md
      - edropout.linear: api/linear.md
      - edropout.theory: api/theory.md
      - edropout.networks: api/networks.md
      - edropout.data: api/data.md
      - edropout.cli: api/cli.md
      - Run folders: run-folders.md
      - Changelog: repository/CHANGELOG.md
  - Contribute:
      - Architecture: architecture.md
      - Contributing: repository/CONTRIBUTING.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the default fonts come from Google
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: teal
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: teal

hooks: [scripts/site_hooks.py]
extra_css: [assets/site.css]
extra:
  polyfills: [assets/site.js]  # unlike extra_javascript, these run before the theme's script

markdown_extensions:
  - toc:
      permalink: true
  - pymdownx.highlight
  - pymdownx.arithmatex:
      generic: true
      inline_syntax: [dollar]
  - pymdownx.superfences:
      custom_fences:
        - name: math
          class: arithmatex
          format: !!python/object/apply:pymdownx.arithmatex.arithmatex_fenced_format
            kwds: {mode: generic}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            members_order: source
            merge_init_into_class: true
            line_length: 72
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            show_symbol_type_heading: true
