"""Every spelling and legacy form is read, or rejected, as real Caffe does."""

import json

import pytest

from tests.schema.record_readings import RECORDING, TEXTS, our_reading

PRINTED_BY_CAFFE = json.loads(RECORDING.read_text())


@pytest.mark.parametrize("text", TEXTS, ids=lambda text: ascii(text[:60]))
def test_text_is_read_as_caffe_reads_it(text):
    printed = PRINTED_BY_CAFFE[text]
    if printed is None:
        assert our_reading(text) is None
    else:
        assert our_reading(printed) is not None
        assert our_reading(text) == our_reading(printed)
