import pytest

from benchmarks.model_card import fill_tables

CSV = """variant,measure,set,value,low,high,genuine,forged
default,auc,a,90.0,80.0,95.0,10,12
fast,auc,a,85.0,75.0,92.0,10,12
default,auc,b,70.0,60.0,80.0,3,4
default,ece,a,1.0,0.0,2.0,10,12
"""


def fill_table(directory, options):
    (directory / "targets.csv").write_text(CSV)
    return fill_tables(f"Before\n<!-- table targets.csv {options} -->\nstale\n<!-- end table -->\nAfter\n", directory)


def test_table_is_replaced_with_the_matching_rows(tmp_path):
    markdown = fill_table(tmp_path, 'rows=set columns=variant measure="auc"')
    assert markdown.splitlines()[2:] == [
        "| set | genuine / forged | default | fast |",
        "| --- | --- | --- | --- |",
        "| a | 10 / 12 | 90.0 (80.0 to 95.0) | 85.0 (75.0 to 92.0) |",
        "| b | 3 / 4 | 70.0 (60.0 to 80.0) |  |",
        "<!-- end table -->",
        "After",
    ]
    assert fill_tables(markdown, tmp_path) == markdown


@pytest.mark.parametrize(("options", "message"), [("rows=set measure=brier", "no row"), ("rows=set", "several rows")])
def test_empty_or_ambiguous_table_is_an_error(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        fill_table(tmp_path, options)
