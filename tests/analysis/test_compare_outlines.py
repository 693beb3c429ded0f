from cloudpulse.analysis.compare import compare_files
from cloudpulse.report.comparison import comparison_json
from tests.benchmarks.long_runs import written


def test_with_no_page_the_samples_are_let_go_and_the_answer_is_the_same(tmp_path):
    a, b = (written("agent.csv", rows, tmp_path) for rows in (900, 2000))
    whole, outlined = compare_files(a, b), compare_files(a, b, for_page=False)
    assert [len(each.b.report.runs[0].times) for each in (whole, outlined)] == [2000, 2]
    assert comparison_json(outlined) == comparison_json(whole)
