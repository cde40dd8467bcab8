"""Codecs turn float vectors into short byte codes. Each scheme loads, with its kernels, when it is first named."""

from vecpress.codecs.base import Codec
from vecpress.codecs.registry import check_spec, codec, load_codec
from vecpress.codecs.specs import parse_spec

__all__ = ["Codec", "check_spec", "codec", "load_codec", "parse_spec"]
