"""Reading and writing FACS codes."""

import pytest

from fleeting.analysis.action_units import format_units, normalize_facs_code, parse_annotation
from fleeting.errors import FleetingError


@pytest.mark.parametrize(("typed", "meant"), [("", ""), ("AU2, au1", "1+2"), (" r12c+4+4 ", "4+R12C")])
def test_action_units_are_read_as_people_type_them(typed, meant):
    assert normalize_facs_code(typed) == meant


@pytest.mark.parametrize(("text", "code"), [("A1B+A2C", "1+2"), ("(R6 or R12) + R15", "R6+R15"), ("012", "12")])
def test_a_free_form_annotation_is_read_from_a_corpus_but_refused_from_a_coder(text, code):
    assert format_units(parse_annotation(text)) == code
    with pytest.raises(FleetingError, match="not a list of action units"):
        normalize_facs_code(text)
