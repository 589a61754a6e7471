"""report.html: one page, with no script and nothing to fetch. All text from a job or a corpus goes through `text`."""
