site_name: Tilewright
site_description: A compiler from short Python tile kernels to PTX
site_dir: build/site
use_directory_urls: false
hooks: [docs/site/tree.py]
watch: [README.md, CONTRIBUTING.md, CHANGELOG.md, examples]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python, dialect, lowering]
          options:
            extensions: [docs/site/exports.py]
            filters: ["!^_", "^__(call|getitem)__$"]
            preload_modules: [tilewright_dialect]
            heading_level: 1
            merge_init_into_class: true
            inherited_members: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: README.md
  - Learn:
      - docs/tutorial.md
      - docs/triton.md
      - docs/glossary.md
      - examples/README.md
  - Write kernels:
      - docs/language.md
      - docs/runtime.md
      - docs/pytorch.md
      - docs/jax.md
      - docs/transformers.md
      - docs/servers.md
      - docs/autotune.md
      - docs/deployment.md
      - docs/bundles.md
      - docs/show.md
      - docs/profile.md
      - docs/testing.md
      - docs/simulator.md
  - What the compiler does:
      - docs/pipelining.md
      - docs/warp-specialisation.md
      - docs/scheduling.md
      - docs/synchronisation.md
      - docs/blackwell.md
  - The library:
      - docs/gemm.md
      - docs/attention.md
      - docs/moe.md
      - docs/moe-formats.md
      - docs/moe-training.md
      - docs/benchmarks.md
  - API reference:
      - tilewright: docs/api/tilewright.md
      - tilewright.ops: docs/api/ops.md
      - tilewright.sim: docs/api/sim.md
      - tilewright.integrations.torch: docs/api/torch.md
      - tilewright.compat.deep_gemm: docs/api/deep_gemm.md
  - Work on the compiler:
      - CONTRIBUTING.md
      - docs/architecture.md
      - docs/extending.md
      - docs/opt.md
      - docs/passes.md
      - docs/dialect.md
  - Changelog: CHANGELOG.md
