"""The operators that only Caffe's and Caffe2's files need."""

from opgraph.operators.compat import caffe2_updates, caffe_layers, detection, rcnn, roi_pool
