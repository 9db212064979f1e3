import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgekit import InputError
from edgekit.models.pidinet.pdc_detection import parse_pdc_config
from edgekit.options.parsers import parse_positive_numbers, parse_size

LENGTHS = st.integers(1, 10**6)


@given(LENGTHS, LENGTHS, st.sampled_from(["x", "X", "×", "*", ",", " x "]))
def test_parse_size_accepts_text_and_pairs(height, width, separator):
    assert parse_size(f" {height}{separator}{width} ", "size") == parse_size([height, width], "size") == (height, width)


@given(st.lists(st.integers(1, 4000), min_size=1, unique=True), st.sampled_from([",", ";", " ", ", "]))
def test_parse_positive_numbers_round_trips(thousandths, separator):
    expected = tuple(value / 1000 for value in thousandths)
    assert parse_positive_numbers(separator.join(map(str, expected)), "scales") == expected
    assert parse_positive_numbers(expected, "scales") == expected


@given(st.integers(1, 100), st.sampled_from(".,"))
def test_parse_pdc_config_reads_theta(percent, decimal_separator):
    assert parse_pdc_config(f"carv4:{percent / 100}".replace(".", decimal_separator)).theta == percent / 100


@pytest.mark.parametrize("text", ["", "0", "-1", "0x5", "1e3x2", "²x²", "1.2.3", "nan"])
def test_parsers_reject_malformed_text(text):
    for parse in (parse_size, parse_positive_numbers):
        with pytest.raises(InputError, match="size="):
            parse(text, "size")
    with pytest.raises(InputError):
        parse_pdc_config(f"carv4:{text or '1.5'}")
