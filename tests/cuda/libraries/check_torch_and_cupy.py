import torch

import gpuevent as ge


def addresses(cupy):
    return torch.cuda.current_stream().cuda_stream, cupy.cuda.get_current_stream().ptr


def test_our_block_sets_both_and_restores_each(cupy, stream):
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream():
        before = addresses(cupy)
        with stream:
            assert addresses(cupy) == (stream.cuda_stream,) * 2
        assert addresses(cupy) == before


def test_we_follow_whichever_has_chosen_a_stream(cupy, stream):
    for outer in (None, stream):
        with ge.stream(outer):
            with torch.cuda.stream(torch.cuda.Stream()):
                assert ge.cuda.current_stream().cuda_stream == addresses(cupy)[0]
            with cupy.cuda.Stream():
                assert ge.cuda.current_stream().cuda_stream == addresses(cupy)[1]


def test_a_stream_on_another_device_moves_both_there_and_back(cupy, two_devices):
    with ge.cuda.Stream(1) as stream:
        assert torch.cuda.current_device() == cupy.cuda.Device().id == 1
        assert addresses(cupy) == (stream.cuda_stream,) * 2
    assert torch.cuda.current_device() == cupy.cuda.Device().id == 0
