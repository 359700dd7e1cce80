from docs.op_table import PAGE, table


def test_the_manual_lists_the_ops_as_they_are_declared():
    assert PAGE.read_text("utf-8").endswith(table()), "run python docs/op_table.py"
