"""What a record is once it is encoded: ids, whether each is trained on, and the template around them."""
