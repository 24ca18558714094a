"""Reports to share. A command fills a `Report`, and `saving` writes it as HTML or Markdown."""
