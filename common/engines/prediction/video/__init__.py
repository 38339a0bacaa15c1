"""Segmenting a stream of frames: each as a picture, and then what lasts from one to the next."""
