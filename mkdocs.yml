site_name: vecpress
theme: readthedocs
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
