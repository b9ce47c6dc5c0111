site_name: Stockade
theme: readthedocs
hooks: [docs/hooks.py]
exclude_docs: '*.py'
nav:
  - Home: index.md
  - Guides:
      - Tables: tables.md
      - Mail: mail.md
      - Reading mail: reading-mail.md
      - Mailboxes: mailboxes.md
      - PDFs: pdfs.md
      - Mail servers: mail-server.md
      - HTTP: http.md
      - Python: python.md
      - Your own models: your-models.md
  - Threat models: threat-models.md
  - Audits: audits.md
  - Methods:
      - Tables: methods/tables.md
      - The papers: methods.md
  - Pitfalls and limits: limits.md
  - Figures:
      - Benchmarks: benchmarks.md
      - Tables: benchmarks/tables.md
      - Short texts: benchmarks/texts.md
      - Mail: benchmarks/mail.md
      - Disguised mail: benchmarks/forms.md
      - Audits: benchmarks/audits.md
      - Speed and scale: speed.md
      - The AREC paper: arec-paper.md
      - Instance selection: instance-selection.md
  - Reference: reference.md
  - Architecture: architecture.md
