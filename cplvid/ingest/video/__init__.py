"""Decoding videos and images as a player shows them."""
