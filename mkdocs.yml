site_name: vecpress
theme: readthedocs
nav:
  - README.md
  - Tasks: [chroma.md, chroma-client.md, qdrant.md, postgres.md, faiss.md, frameworks.md, cutting-over.md, production.md]
  - Guides: [install.md, migration.md, files.md, stores.md, local-store.md, codecs.md, training.md, scale-out.md]
  - Reference: [api.md, cli.md, glossary.md, extending.md]
  - How it works: [architecture.md, search-index.md, formats.md]
  - Stored layouts:
      - layouts/local.md
      - layouts/chroma.md
      - layouts/qdrant.md
      - layouts/postgres.md
      - layouts/files.md
      - layouts/migration.md
  - Benchmarks:
      - benchmarks.md
      - benchmarks/databases.md
      - benchmarks/chroma-client.md
      - benchmarks/qdrant-client.md
      - benchmarks/postgres.md
      - benchmarks/fitting.md
      - benchmarks/migration.md
      - benchmarks/frameworks.md
      - benchmarks/store.md
      - benchmarks/recall.md
      - benchmarks/search.md
      - benchmarks/codecs.md
      - benchmarks/training.md
      - benchmarks/sts.md
markdown_extensions: [tables, fenced_code, toc]
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            members_order: source
            filters: ["!^_"]
