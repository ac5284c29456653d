from tests.support import mutations


def test_lint_names_the_fields_that_a_real_server_did():
    answers = [(mutations.our_fields(raw), theirs, raw) for theirs, raw in mutations.recorded()]
    assert len(answers) > 100
    assert [(ours, theirs, raw) for ours, theirs, raw in answers if not mutations.agree(ours, theirs)] == []
