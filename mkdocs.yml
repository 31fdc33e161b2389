site_name: Antiphon
site_description: The Agent Client Protocol (ACP) v2 for Python, with v1 beside it

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: |
  examples/
  LICENSE.md
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            line_length: 80
            show_if_no_docstring: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_bases: false
            show_attribute_values: false
            docstring_section_style: list

nav:
  - Overview: index.md
  - Guides:
      - agents.md
      - clients.md
      - integrations.md
      - storage.md
      - v1.md
      - bridge.md
      - testing.md
      - observability.md
      - unstable.md
      - official-sdk.md
  - Running agents:
      - command.md
      - serving.md
      - page.md
      - deployment.md
      - checking.md
  - Reference:
      - reference/agents.md
      - reference/clients.md
      - reference/state.md
      - reference/protocol.md
      - reference/hosting.md
      - reference/libraries.md
  - The project:
      - architecture.md
      - performance.md
      - conformance.md
      - protocol-notes.md
      - CONTRIBUTING.md
      - CHANGELOG.md
