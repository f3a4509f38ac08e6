site_name: gate8
site_dir: build/site
strict: true
use_directory_urls: false # so that the pages also open from the disk

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            separate_signature: true
            show_signature_annotations: true
            members_order: source

nav:
  - index.md
  - Start:
      - start/choosing.md
      - start/pytorch.md
      - start/denoiser.md
      - start/migration.md
      - start/glossary.md
  - Guides:
      - guides/accuracy.md
      - guides/training.md
      - guides/compression.md
      - guides/checkpoints.md
      - guides/einsum.md
      - guides/export.md
      - guides/loops.md
      - guides/audio.md
      - guides/running.md
      - guides/streaming.md
      - guides/onnx.md
      - guides/browser.md
      - guides/microcontrollers.md
  - Reference:
      - reference/api.md
      - reference/options.md
      - reference/cli.md
      - reference/c-library.md
      - reference/operators.md
      - reference/transforms.md
      - reference/numerics.md
      - reference/format.md
      - reference/performance.md
  - Internals:
      - architecture.md
      - internals/adding-an-operator.md
      - internals/calibration.md
      - internals/capture.md
      - internals/loops.md
      - internals/streaming.md
      - internals/weight-calls.md
      - internals/data.md
