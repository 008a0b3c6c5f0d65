"""The paper's bag-of-words object detector."""
