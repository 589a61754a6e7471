"""FineWeb's quality rules as kernels, which give datatrove's decisions, reasons and rewritten text.

They work on a text's code points, since the rules count characters. Its words are those of spaCy's English tokenizer.
"""
