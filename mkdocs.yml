site_name: vecpress
theme: readthedocs
nav:
  - README.md
  - Tasks: [chroma.md, chroma-client.md, qdrant.md, postgres.md, faiss.md, frameworks.md, cutting-over.md, production.md]
  - Guides: [install.md, migration.md, files.md, stores.md, local-store.md, codecs.md, training.md, scale-out.md]
  - Reference: [api.md, cli.md, glossary.md, extending.md]
  - How it works: [architecture.md, search-index.md, formats.md]
  - Stored layouts: [LAYOUTS]
  - Benchmarks: [benchmarks.md, BENCHMARKS]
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
