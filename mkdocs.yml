site_name: Relumen
site_description: MONAI bundles for neurovascular scans. Research software.
use_directory_urls: false  # the built site can be opened from disk

theme:
  name: material
  font: false  # no requests to a font service
  features:
    - content.code.copy
    - navigation.sections

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [common]
          options:
            allow_inspection: false  # parse the source without importing it
            heading_level: 3
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false
            filters: ["!^_", "^__call__$"]

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Overview: index.md
  - getting-started.md
  - How-to:
      - how-to/denoise-flair.md
      - how-to/super-resolve-flow.md
      - how-to/measure-haemodynamics.md
      - how-to/reconstruct-mr-pet.md
      - how-to/run-batches.md
      - how-to/bids.md
      - how-to/review-reports.md
      - how-to/compare-images.md
      - how-to/use-with-monai.md
      - how-to/train.md
      - how-to/train-flair.md
      - how-to/fine-tune-on-noisy-scans.md
      - how-to/train-flow.md
      - how-to/train-mr-pet.md
      - how-to/prepare-datasets.md
      - how-to/multi-gpu.md
      - how-to/run-studies.md
      - how-to/install.md
      - how-to/deploy.md
  - Reference:
      - reference/settings.md
      - reference/api.md
      - reference/quality-checks.md
      - reference/images.md
      - reference/dicom.md
      - reference/flow-files.md
      - reference/haemodynamics.md
      - reference/mr-pet-files.md
      - reference/raw-mr.md
      - reference/raw-pet.md
      - reference/metrics.md
      - reference/public-data.md
      - reference/stored-formats.md
  - Methods:
      - methods/flair.md
      - methods/flow.md
      - methods/haemodynamics.md
      - methods/mr-pet.md
      - methods/simulation.md
      - methods/papers.md
  - Benchmarks:
      - benchmarks/flair.md
      - benchmarks/self-supervised.md
      - benchmarks/flow.md
      - benchmarks/haemodynamics.md
      - benchmarks/mr.md
      - benchmarks/pet.md
      - benchmarks/speed.md
      - benchmarks/file-readers.md
      - benchmarks/studies.md
  - development.md
