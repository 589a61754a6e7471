"""Web pages and their text: decoding, extraction, languages, classifiers and quality rules."""
