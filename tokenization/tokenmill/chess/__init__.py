"""The chess tokenizer: moves such as `WPe2e4` and `BNg8f6(x)` to 86 fixed ids."""
