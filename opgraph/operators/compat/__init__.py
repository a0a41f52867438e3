"""The operators that only Caffe's and Caffe2's files need."""

from opgraph.discovery import import_modules_of

import_modules_of(__name__)
