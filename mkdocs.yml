site_name: polyad
site_description: Fast, reliable tensor decomposition on NumPy, PyTorch, JAX and CuPy
strict: true
use_directory_urls: false # so that the built site also opens from disk

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            show_bases: false
            show_root_heading: true
            show_source: false
            separate_signature: true

nav:
  - Getting started: index.md
  - Which model: which-model.md
  - Models:
      - CP: cp.md
      - Tucker, HOSVD and RESCAL: tucker.md
      - PARAFAC2: parafac2.md
      - Coupled tensors: coupled.md
      - N-PLS regression: npls.md
      - Tensor train: tensor-train.md
  - Tasks:
      - Missing cells: missing-cells.md
      - Constraints: constraints.md
      - Losses: losses.md
      - Labels and new samples: samples.md
      - Choosing a rank: choosing-a-rank.md
      - Diagnostics and plots: diagnostics.md
      - Sparse data: sparse.md
      - Data beyond memory: large-data.md
      - Files: files.md
      - Command line: command-line.md
      - scikit-learn: scikit-learn.md
      - Backends and GPUs: backends.md
      - Several devices: several-devices.md
      - Gradients: gradients.md
      - Neural networks: networks.md
      - Algebra: algebra.md
  - Reference:
      - What works with what: supported.md
      - Functions and models: reference/polyad.md
      - Diagnostics and plots: reference/analysis.md
      - Algebra, nn and sklearn: reference/modules.md
      - From TensorLy and TLViz: from-tensorly.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
      - Glossary: glossary.md
      - Bibliography: bibliography.md
