"""Operators that Caffe has and Caffe2 lacks."""
