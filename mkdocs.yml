site_name: pactgraph
site_description: Agent teams on LangGraph that hand each other short typed messages.
strict: true
use_directory_urls: false # so that site/index.html also works without a server
theme:
  name: readthedocs
  highlightjs: false # it would load a script from another site
extra_css: [style.css]
exclude_docs: "*.py*"
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - admonition
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            # Griffe reads the source, so it cannot see the constructors that pydantic makes.
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            extensions: [docs/docstring_examples.py]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
nav:
  - index.md
  - tutorial.md
  - concepts.md
  - Spend less: [lean.md]
  - Build a team: [teams.md, documents.md, tools.md, graphs.md, templates.md, protocols.md, evidence.md, models.md]
  - See the tokens and the money: [ledger.md, costs.md, spend.md, tracing.md, report.md]
  - Fit into an app: [migrating.md, langchain.md, chat.md, failures.md, durable.md, production.md]
  - Work on files: [workspace.md, nodes.md]
  - Compare teams: [eval.md, datasets.md, judge.md, paper.md]
  - Speak only when it helps: [selector.md, diagnose.md, next-steps.md]
  - Cut a coding agent's bill: [proxy.md, history.md, replay.md]
  - Reference: [api.md, cli.md, measurements.md, development.md]
