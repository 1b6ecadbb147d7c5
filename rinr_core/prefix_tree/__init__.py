"""Compute each shared prefix of a batch once, in training and in sampling."""
