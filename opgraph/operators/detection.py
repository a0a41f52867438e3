"""The operators of SSD detectors."""
