"""Real drivers have destructors, which gpuevent's threads must not run into."""

import pytest

from tests.support import output_of

pytestmark = pytest.mark.linux


@pytest.mark.parametrize("name", ["xpu", "opencl"])
def test_exit_is_clean_while_gates_are_still_opening(need, name):
    need(name)
    code = """
        import sys, gpuevent as ge
        for i in range(300):
            stream = ge.Stream(sys.argv[1])
            stream.sleep(0.0005 * i)
            stream.record_event().future()
        stream.sleep(1000)
    """
    assert output_of(code, name) == ""
