import pytest

from twinseal.mail.multipart import Multipart


@pytest.mark.parametrize("near_miss", [b"", b"--a.bc\n", b"--a.b x\n", b"--a.b-\n", b"--axb\n"])
def test_only_a_whole_boundary_line_is_a_delimiter(near_miss):
    body = b"%s--a.b \r\n\n%sone\n--a.b\n\ntwo\n%s--a.b--" % ((near_miss,) * 3)
    multipart = Multipart([body], b"a.b")
    assert b"".join(multipart.read_preamble()) == near_miss
    contents = [b"".join(content) for _, content in multipart.read_parts()]
    assert contents == [near_miss + b"one\n", b"two\n" + near_miss]
